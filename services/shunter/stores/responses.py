"""The responses of OpenAI's protocol that a caller can continue. Each holds only its own turn."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Self

from nats.js.errors import NotFoundError
from pydantic import BaseModel, Field

from shunter.base.digests import digest
from shunter.bus import streams
from shunter.bus.bodies import Bodies
from shunter.bus.connection import retry_on_outage
from shunter.bus.log import Log
from shunter_schemas import Json, Principal

_DAY = streams.RESPONSE_SECONDS / 2
"""A response is served for a day, and stored for two, so that it outlasts those that follow it."""
_READS_AT_ONCE = 16


class StoredResponse(BaseModel):
    input: Any = []
    response: Json | None = None
    """None once it is deleted. The responses that follow it then go on without it."""
    scope: str = ""
    """The call or the task that made it."""
    after_scope: str = ""
    earlier: tuple[str, ...] = ()
    """The ids of the responses that led to it, the oldest first."""
    earlier_bytes: int = 0
    created: float = Field(default_factory=time.time)
    written: float = Field(default_factory=time.time)

    @property
    def items(self) -> list[Any]:
        return [*self.input, *self.response["output"]] if self.response else []

    @property
    def chain_bytes(self) -> int:
        return self.earlier_bytes + len(self.model_dump_json())

    def following(self, previous: "StoredResponse") -> Self:
        assert previous.response
        links = {
            "earlier": (*previous.earlier, previous.response["id"]),
            "earlier_bytes": previous.chain_bytes,
            "after_scope": previous.scope,
        }
        return self.model_copy(update=links)


class Responses:
    """Those of one caller."""

    def __init__(self, log: Log, client: str, owner: Principal | str) -> None:
        self._bodies = Bodies(log.nc, streams.RESPONSES)
        self._js = log.js
        self._client = client
        self._owner = owner if isinstance(owner, str) else [owner.key, owner.name]

    async def get(self, id: object) -> StoredResponse | None:
        found = await self._read(id)
        return found if found and found.response and time.time() - found.created < _DAY else None

    async def history(self, last: StoredResponse) -> list[Any] | None:
        """The items of its whole chain. None if a part has had to make room."""
        chain: list[StoredResponse] = []
        for start in range(0, len(last.earlier), _READS_AT_ONCE):
            ids = last.earlier[start : start + _READS_AT_ONCE]
            for id, found in zip(ids, await asyncio.gather(*map(self._read, ids)), strict=True):
                if found is None:
                    return None
                if time.time() - found.written > _DAY:
                    await self.put(id, found.model_copy(update={"written": time.time()}))
                chain.append(found)
        return [item for each in (*chain, last) for item in each.items]

    async def put(self, id: str, stored: StoredResponse) -> None:
        record = stored.model_dump_json().encode()
        await self._make_room(len(record))
        await self._bodies.put_as(self._name(id), record, f"{stored.scope} {stored.after_scope}")

    async def delete(self, id: str) -> None:
        await _erase(self._bodies, self._name(id))

    async def _read(self, id: object) -> StoredResponse | None:
        with suppress(NotFoundError):
            return StoredResponse.model_validate_json(await self._bodies.get(self._name(id)))
        return None

    async def _make_room(self, needed: int) -> None:
        """The oldest go, of all clients. A tenth stays free for writes that come meanwhile."""
        info = await retry_on_outage(partial(self._js.stream_info, f"OBJ_{streams.RESPONSES}"))
        limit, used = info.config.max_bytes or 0, info.state.bytes + needed
        if used <= limit * 0.9:
            return
        for each in await self._bodies.listed():
            if used <= limit * 0.75:
                break
            await self._bodies.delete(each.name)
            used -= each.size or 0

    def _name(self, id: object) -> str:
        return f"{self._client}/{digest([self._owner, id])}"


async def erase_responses(log: Log, client: str, scope: str | None = None) -> None:
    """Those that a call or a task has made, or else all of the client's."""
    bodies = Bodies(log.nc, streams.RESPONSES)
    for each in await bodies.listed(client):
        if scope in (None, _scopes(each.description)[0]):
            await _erase(bodies, each.name)


async def scopes_after(log: Log, client: str, scope: str) -> list[str]:
    """The calls and tasks that continued a response of this one, and so were told its text."""
    later = {scope: None}
    links = [_scopes(e.description) for e in await Bodies(log.nc, streams.RESPONSES).listed(client)]
    while new := [own for own, before in links if before in later and own not in later]:
        later |= dict.fromkeys(new)
    return [*later][1:]


async def _erase(bodies: Bodies, name: str) -> None:
    await bodies.overwrite(name)
    await bodies.put_as(name, StoredResponse().model_dump_json().encode())


def _scopes(label: str | None) -> Sequence[str]:
    return (label or "").partition(" ")[::2]
