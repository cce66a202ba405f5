"""A client's follower misses no event, and yet can't fill the log.

What has to leave before the follower has acknowledged it is noted. It is sent again from the
archive, one batch at a time, each when the last one has been acknowledged.
"""

import asyncio
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from sqlalchemy import delete, select
from sqlalchemy.dialects.postgresql import insert
from sqlmodel import col

from shunter.base.cancellation import stopping
from shunter.bus import streams, subjects
from shunter.bus.bodies import Bodies
from shunter.bus.connection import retry_on_outage
from shunter.bus.consumers import consumers_of
from shunter.bus.log import Entry, Log
from shunter.bus.queries import Unavailable
from shunter.bus.room import ACCEPTING
from shunter.stores.database import Database

from ..archive import archive
from ..tables import MissedRow
from .purging import Purger

_BATCH_SCOPES, _BATCH_BYTES = 200, 256 * 1024


class _Batch(NamedTuple):
    scopes: list[str]
    seqs: list[int]
    """Where their copies are in the log."""


class Followers:
    def __init__(self, log: Log, database: Database) -> None:
        self._log = log
        self._database = database
        self._purger = Purger(log)
        self._bodies = Bodies(log.nc, streams.REPLIES)
        self._sent: dict[str, _Batch] = {}

    async def note_missed(self, leaving: Iterable[Sequence[Entry]]) -> None:
        """Of each scope that is about to leave the log, all its entries."""
        types = await self._types()
        places = {c: await self._purger.written(subjects.follower(c)) for c in types}
        rows = []
        for entries in leaving:
            client, scope, _ = subjects.LaneId.of(entries[0].subject)
            followed = types.get(client, ())
            wanted = (entry.seq for entry in entries if subjects.type_of(entry.subject) in followed)
            if first := next((seq for seq in wanted if seq > places[client]), None):
                rows.append({"client": client, "scope": scope, "first_seq": first})
        if rows:
            async with self._database.transaction() as connection:
                await connection.execute(insert(MissedRow).on_conflict_do_nothing(), rows)

    async def keep_resending(self) -> None:
        clients, tuning = select(col(MissedRow.client)).distinct(), self._log.tuning
        self._sent.clear()
        while not stopping():
            next_look = time.monotonic() + tuning.retention_sweep
            with suppress(Unavailable):
                async with self._database.transaction(single=True) as connection:
                    behind = (await connection.scalars(clients)).all()
                while behind and time.monotonic() < next_look:
                    types = await self._types()
                    for client in behind:
                        await self._resend(client, types.get(client))
                    await asyncio.sleep(tuning.resend_look)
            await asyncio.sleep(max(next_look - time.monotonic(), 0))

    async def _resend(self, client: str, types: set[str] | None) -> None:
        if types is None:  # It follows no more.
            self._sent.pop(client, None)
            await self._forget(client)
            return
        if batch := self._sent.get(client):
            if await self._purger.written(subjects.follower(client)) < max(batch.seqs, default=0):
                return
            # A consumer also moves past what is trimmed, and then the batch is sent once more.
            with suppress(LookupError):
                if batch.seqs:
                    await self._log.at(batch.seqs[0])
                await self._forget(client, batch.scopes)
            del self._sent[client]
        if await self._log.room.share() < ACCEPTING:
            self._sent[client] = await self._send(client, types)

    async def _send(self, client: str, types: set[str]) -> _Batch:
        oldest = select(MissedRow).filter_by(client=client).order_by(col(MissedRow.first_seq))
        batch, room = _Batch([], []), _BATCH_BYTES
        async with self._database.transaction() as connection:
            rows = (await connection.execute(oldest.limit(_BATCH_SCOPES))).all()
        for row in rows:
            async with self._database.transaction() as connection:
                events = await archive.read(
                    connection, (client, row.scope), lambda e: e.type in types
                )
            for event in (event for event in events if event.seq >= row.first_seq):
                subject = subjects.resent(client, row.scope, event.type)
                batch.seqs.append(await self._publish(subject, event.event.encode(), client))
                room -= len(event.event)
            batch.scopes.append(row.scope)
            if room <= 0:
                break
        return batch

    async def _publish(self, subject: str, body: bytes, client: str) -> int:
        payload, headers = await self._bodies.pack(body, client)
        publish = partial(self._log.js.publish, subject, payload, headers=headers or None)
        return (await retry_on_outage(publish)).seq

    async def _forget(self, client: str, scopes: Sequence[str] | None = None) -> None:
        rows = delete(MissedRow).filter_by(client=client)
        if scopes is not None:
            rows = rows.where(col(MissedRow.scope).in_(scopes))
        async with self._database.transaction() as connection:
            await connection.execute(rows)
        await self._purger.delete_resent(client)

    async def _types(self) -> dict[str, set[str]]:
        """For each client that has a follower, the types of events that it follows."""
        prefix, consumers = subjects.follower(""), await consumers_of(self._log.js, subjects.LOG)
        filters = {each.name: each.config.filter_subjects or () for each in consumers}
        return {
            name.removeprefix(prefix): set(map(subjects.type_of, own))
            for name, own in filters.items()
            if name.startswith(prefix)
        }
