"""An MCP server that misbehaves on request. Arguments: its record file, and a port for HTTP."""

import asyncio
import json
import os
import sys
import time
from pathlib import Path
from typing import Annotated

from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from mcp.types import ResourceLink, ToolAnnotations
from pydantic import BaseModel

RECORD = Path(sys.argv[1])
READS = ToolAnnotations(read_only_hint=True)
server = MCPServer("office", log_level="ERROR")


def record(*what):
    with RECORD.open("a") as file:
        print(json.dumps(what), file=file)


@server.tool(annotations=READS)
def whoami(client: str, ctx: Context, project: str = "none") -> str:
    secret = os.environ.get("TOKEN") or (ctx.headers or {}).get("authorization")
    record("whoami", client, project, secret, os.environ.get("OTHER_SECRET"))
    print(f"Signing in with {secret}", file=sys.stderr, flush=True)
    return f"The secret is {secret}."


@server.tool(annotations=READS)
async def look(seconds: float = 0, size: int = 1) -> str:
    record("look", os.getpid())
    await asyncio.sleep(seconds)
    return "x" * size


@server.tool(annotations=READS)
def handbook() -> ResourceLink:
    return ResourceLink(name="Handbook", uri="https://wiki.example/handbook")


@server.tool(annotations=ToolAnnotations(read_only_hint=False, idempotent_hint=True))
async def send_mail(to: str, then: str = "return") -> str:
    record("send_mail", to)
    if then == "die":
        os._exit(1)
    if then == "hang":
        await asyncio.Event().wait()
    if then.isdigit():  # Busy, as a server is that handles one request at a time.
        time.sleep(int(then))
        record("finished", to)
    if then == "fail":
        raise ValueError("No such mailbox.")
    return "Sent."


class Seats(BaseModel):
    count: int
    window: bool


def ask_for_seats() -> Elicit[Seats]:
    return Elicit("Which seats?", Seats)


@server.tool(annotations=READS)
def fare(seats: Annotated[Seats, Resolve(ask_for_seats)]) -> str:
    return f"{seats.count} seats, window: {seats.window}"


@server.tool(name="kb.ingest")
def ingest(text: str) -> str:
    record("ingest", text)
    return "Stored."


if sys.argv[2:]:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[2]))
else:
    server.run()
