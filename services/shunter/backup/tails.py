"""The messages that streams have stored since their snapshots, up to one common instant.

Snapshots are taken one after another. With its tail, each stream is as it was at that instant.
"""

import asyncio
from collections.abc import AsyncIterator, Iterable, Mapping
from pathlib import Path

from nats.js import JetStreamContext
from nats.js.errors import NotFoundError
from pydantic import BaseModel, ConfigDict

from shunter.base.errors import SetupError
from shunter.bus import subjects
from shunter.bus.log import Log

_TRIES = 10_000
_LASTING_HEADERS = ("Nats-TTL", "Nats-Schedule", "Nats-Schedule-Target")
"""NATS's other headers are conditions of the first write, or the server's own remarks."""
_FILLER = "shunter.log._restore"


class _Message(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    seq: int
    subject: str
    payload: bytes
    headers: dict[str, str]


async def save_stores(log: Log, folder: Path, saved: Mapping[str, int]) -> int:
    """Save each stream past its sequence in `saved`. Gives the log's end at a time of no change."""
    ends = dict(saved)
    for _ in range(_TRIES):
        cut = await log.end()
        states = await asyncio.gather(*map(log.js.stream_info, ends))
        now = {name: info.state.last_seq for name, info in zip(ends, states, strict=True)}
        if now == ends:
            return cut
        for name in (name for name in ends if now[name] != ends[name]):
            _write(folder, name, [m async for m in _between(log.js, name, ends[name], now[name])])
        ends = now
    raise SetupError("The stores change faster than they can be saved. Try again under less load.")


async def save_log(log: Log, folder: Path, after: int, cut: int) -> None:
    async for page in log.pages(subjects.events(), after):
        messages = (
            _Message(seq=e.seq, subject=e.subject, payload=e.payload, headers=_lasting(e.headers))
            for e in page
            if e.seq <= cut
        )
        _write(folder, subjects.LOG, messages)
        if page[-1].seq >= cut:
            return


async def load(js: JetStreamContext, folder: Path, stream: str) -> None:
    """Events refer to each other by sequence, so those of the log get the ones that they had."""
    if not (path := _file(folder, stream)).exists():
        return
    end = restored = (await js.stream_info(stream)).state.last_seq
    with path.open("rb") as file:
        for message in map(_Message.model_validate_json, file):
            if message.seq <= restored:  # A snapshot may hold more than it announces.
                continue
            while stream == subjects.LOG and end < message.seq - 1:
                await js.delete_msg(stream, end := (await js.publish(_FILLER)).seq)
            end = (await js.publish(message.subject, message.payload, headers=message.headers)).seq


async def _between(
    js: JetStreamContext, stream: str, after: int, last: int
) -> AsyncIterator[_Message]:
    while after < last:
        try:
            found = await js.get_msg(stream, after + 1, ">", next=True)
        except NotFoundError:
            return
        if (after := found.seq or last) <= last:
            payload, headers = found.data or b"", _lasting(found.headers)
            yield _Message(seq=after, subject=str(found.subject), payload=payload, headers=headers)


def _lasting(headers: Mapping[str, str] | None) -> dict[str, str]:
    return {
        name: value
        for name, value in (headers or {}).items()
        if name in _LASTING_HEADERS or not name.startswith("Nats-")
    }


def _write(folder: Path, stream: str, messages: Iterable[_Message]) -> None:
    with _file(folder, stream).open("a", encoding="utf-8") as file:
        file.writelines(f"{message.model_dump_json()}\n" for message in messages)


def _file(folder: Path, stream: str) -> Path:
    return folder / f"{stream}.tail"
