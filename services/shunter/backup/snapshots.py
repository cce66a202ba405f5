"""JetStream's snapshots of streams with their consumers, which nats-py has no calls for."""

import asyncio
import json
from pathlib import Path

from nats.aio.client import Client
from nats.js import JetStreamContext

from shunter.base.errors import SetupError
from shunter.bus import streams, subjects
from shunter_schemas import Json

_CHUNK = 128 * 1024
_PATIENCE = 600  # The server checks a whole stream before it answers.
_PASSING = (
    f"KV_{streams.LEASES}",
    f"KV_{streams.SESSIONS}",
    f"OBJ_{streams.REPLIES}",
    f"OBJ_{streams.RESPONSES}",
)


async def names(js: JetStreamContext) -> list[str]:
    """Shunter's streams. The account may have others."""
    found = (str(stream.config.name) for stream in await js.streams_info())
    return [name for name in found if name.startswith(("SHUNTER_", "KV_shunter-", "OBJ_shunter-"))]


async def lasting(js: JetStreamContext) -> list[str]:
    return [name for name in await names(js) if name not in _PASSING]


async def load(nc: Client, folder: Path, described: dict[str, Json], replicas: int) -> None:
    for name, stream in described.items():
        request = stream | {"config": stream["config"] | {"num_replicas": replicas}}
        reply = await _ask(nc, f"$JS.API.STREAM.RESTORE.{name}", json.dumps(request).encode())
        with _file(folder, name).open("rb") as file:
            while chunk := file.read(_CHUNK):
                await _ask(nc, reply["deliver_subject"], chunk)
        await _ask(nc, reply["deliver_subject"], b"")


async def save(nc: Client, folder: Path, name: str) -> Json:
    """Gives the stream's config and state. Only the log keeps its consumers.

    The other streams drop a message once it is acknowledged, so new consumers go on rightly.
    """
    chunks = await nc.subscribe(nc.new_inbox())
    request = {"deliver_subject": chunks.subject, "chunk_size": _CHUNK, "jsck": True}
    request["no_consumers"] = name != subjects.LOG
    reply = await _ask(nc, f"$JS.API.STREAM.SNAPSHOT.{name}", json.dumps(request).encode())
    with await asyncio.to_thread(_file(folder, name).open, "wb") as file:
        while (chunk := await chunks.next_msg(_PATIENCE)).data:
            file.write(chunk.data)
            if chunk.reply:
                await chunk.respond(b"")
    await chunks.unsubscribe()
    if (end := chunk.headers or {}).get("Status", "204") != "204":
        raise SetupError(f"NATS broke off the snapshot of {name}: {' '.join(end.values())}.")
    return {"config": reply["config"], "state": reply["state"]}


async def _ask(nc: Client, subject: str, payload: bytes) -> Json:
    data = (await nc.request(subject, payload, _PATIENCE)).data
    reply: Json = json.loads(data) if data.startswith(b"{") else {}
    if "error" in reply or data.startswith(b"-ERR"):
        cause = reply["error"]["description"] if reply else data.decode()
        raise SetupError(f"NATS refused {subject}: {cause}.")
    return reply


def _file(folder: Path, stream: str) -> Path:
    return folder / f"{stream}.snapshot"
