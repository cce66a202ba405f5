"""Gives an Agent Client Protocol agent the prompt on stdin, and prints what it does as JSON lines.

Usage: acp_client.py COMMAND...
"""

import asyncio
import json
import os
import sys
from pathlib import Path
from typing import Any

import acp
from acp import schema

_KINDS = {"read": "file_read", "edit": "file_written", "delete": "file_written"}
_KINDS |= {"move": "file_written", "execute": "command"}
_LONGEST_MESSAGE = 64 << 20


def emit(**fields: object) -> None:
    print(json.dumps(fields), flush=True)


class Client:
    """It offers no files and no terminal, so the agent uses its own, inside the sandbox."""

    def __init__(self) -> None:
        self._text = ""
        self._calls: dict[str, dict[str, Any]] = {}

    async def request_permission(
        self, options: list[schema.PermissionOption], **_: Any
    ) -> schema.RequestPermissionResponse:
        # The job has its approval, and the sandbox sets its bounds.
        best = min(options, key=lambda o: (o.kind != "allow_once", o.kind != "allow_always"))
        chosen = schema.AllowedOutcome(outcome="selected", option_id=best.option_id)
        return schema.RequestPermissionResponse(outcome=chosen)

    async def session_update(self, session_id: str, update: Any, **_: Any) -> None:
        match update:
            case schema.AgentMessageChunk(content=schema.TextContentBlock(text=text)):
                whole, _break, self._text = (self._text + text).rpartition("\n")
                if whole:
                    emit(kind="progress", text=whole)
            case schema.ToolCallStart() | schema.ToolCallProgress():
                self.flush()
                call = self._calls.setdefault(update.tool_call_id, {})
                call |= {name: value for name, value in update if value}
                if update.status in ("completed", "failed"):
                    _report(self._calls.pop(update.tool_call_id))
            case schema.UsageUpdate(cost=schema.Cost(currency="USD", amount=amount)):
                emit(cost_usd=amount)

    def flush(self) -> None:
        if self._text:
            emit(kind="progress", text=self._text)
        self._text = ""


def _report(call: dict[str, Any]) -> None:
    """A call is told at its end, as its first update often lacks its arguments."""
    title, kind = call.get("title", "A tool"), _KINDS.get(call.get("kind", ""), "progress")
    if call["status"] == "failed" and kind != "command":
        emit(kind="error", text=f"{title} failed.")
    else:
        paths = [place.path for place in call.get("locations", ()) if kind.startswith("file_")]
        for text in dict.fromkeys(paths or [title]):
            emit(kind=kind, text=text)


async def main(prompt: str, program: str, *arguments: str) -> None:
    client: Any = Client()
    transport = {"stderr": None, "limit": _LONGEST_MESSAGE}
    async with acp.spawn_agent_process(
        client, program, *arguments, env=os.environ, transport_kwargs=transport
    ) as (agent, _):
        try:
            await agent.initialize(protocol_version=acp.PROTOCOL_VERSION)
            session = await agent.new_session(cwd=str(Path.cwd()), mcp_servers=[])
            block = schema.TextContentBlock(type="text", text=prompt)
            reason = (await agent.prompt(session_id=session.session_id, prompt=[block])).stop_reason
            failure = None if reason == "end_turn" else f"It stopped early: {reason}."
        except acp.RequestError as error:
            failure = f"{error} {error.data or ''}".strip()
        except ConnectionError:
            failure = "It closed the connection."
    client.flush()
    emit(ended=True, failure=failure)


if __name__ == "__main__":
    asyncio.run(main(sys.stdin.buffer.read().decode(), *sys.argv[1:]))
