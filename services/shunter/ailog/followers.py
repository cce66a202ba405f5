"""A client's follower misses no event, and yet can't fill the log.

What has to leave before the follower has acknowledged it is noted. It is sent again from the
archive, one batch at a time, each when the last one has been acknowledged.
"""

import asyncio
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

from . import archive
from .purging import Purger
from .tables import MissedRow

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
            wanted = (
                e.seq for e in entries if subjects.type_of(e.subject) in types.get(client, ())
            )
            if first := next((seq for seq in wanted if seq > places[client]), None):
                rows.append({"client": client, "scope": scope, "first_seq": first})
        if rows:
            async with self._database.transaction() as connection:
                await connection.execute(insert(MissedRow).on_conflict_do_nothing(), rows)

    async def keep_resending(self) -> None:
        self._sent.clear()
        while not stopping():
            behind: Sequence[str] = []
            with suppress(Unavailable):
                async with self._database.transaction(single=True) as connection:
                    clients = select(col(MissedRow.client)).distinct()
                    behind = (await connection.scalars(clients)).all()
                types = await self._types() if behind else {}
                for client in behind:
                    await (
                        self._resend(client, types[client])
                        if client in types
                        else self._forget(client)
                    )
            tuning = self._log.tuning
            await asyncio.sleep(tuning.resend_look if behind else tuning.retention_sweep)

    async def _resend(self, client: str, types: set[str]) -> None:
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
        async with self._database.transaction() as connection:
            await connection.execute(
                rows if scopes is None else rows.where(col(MissedRow.scope).in_(scopes))
            )
        await self._purger.purge_resent(client)

    async def _types(self) -> dict[str, set[str]]:
        """For each client that has a follower, the types of events that it follows."""
        prefix, consumers = subjects.follower(""), await consumers_of(self._log.js, subjects.LOG)
        return {
            each.name.removeprefix(prefix): set(
                map(subjects.type_of, each.config.filter_subjects or ())
            )
            for each in consumers
            if each.name.startswith(prefix)
        }
