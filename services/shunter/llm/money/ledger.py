"""Reserves money before a paid attempt. What it cost is then read from the log, by any replica."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal

from sqlalchemy import ColumnElement, and_, delete, func, select, update
from sqlalchemy.dialects.postgresql import insert

from shunter.runtime.asking import Unavailable
from shunter.runtime.database import Database
from shunter.runtime.log import Log
from shunter.runtime.stopping import stopping
from shunter.runtime.subjects import LaneId

from . import decide
from .table import LEDGER

SWEEP_SECONDS = 5.0
_ROW = LEDGER.c


@dataclass(frozen=True)
class Reservation:
    lane: LaneId
    attempt: int
    model: str
    agent: str
    project: str | None
    usd: Decimal


def this_month() -> str:
    return datetime.now(UTC).strftime("%Y-%m")


class Ledger:
    """Every method but `sweep` raises Unavailable while PostgreSQL is down."""

    def __init__(self, log: Log, database: Database) -> None:
        self.database = database
        self._log = log

    async def reserve(self, reservation: Reservation, budget: Decimal) -> None:
        """Raises a Fault if the budget doesn't cover it."""
        client, model, usd = reservation.lane.client, reservation.model, reservation.usd
        if usd > await self._try(reservation, budget):
            await self.settle_all(client)  # Calls that have ended may have left money over.
            if usd > (left := await self._try(reservation, budget)):
                raise decide.over_budget(model, client, usd, left, budget)

    async def settle(self, lane: LaneId, attempt: int) -> None:
        """Replace the reservation by the cost, if the attempt has ended."""
        events = [(await self._log.envelope(e)).data async for e in self._log.read(lane.filter)]
        if (report := decide.charge(attempt, events)) is None:
            return
        row = and_(_is(lane, attempt), ~_ROW.settled)
        charged = update(LEDGER).values(
            usd=report.cost_usd, settled=True, estimated=report.cost_estimated
        )
        async with self.database.transaction() as connection:
            await connection.execute((charged if report.cost_usd else delete(LEDGER)).where(row))

    async def settle_all(self, client: str | None = None) -> None:
        rows = select(_ROW.client, _ROW.task, _ROW.call, _ROW.attempt).where(~_ROW.settled)
        async with self.database.transaction() as connection:
            found = await connection.execute(rows.filter_by(client=client) if client else rows)
        for owner, task, call, attempt in found:
            await self.settle(LaneId(owner, task, call), attempt)

    async def sweep(self) -> None:
        """Until cancelled, settle what a crash or an outage has left open."""
        while not stopping():
            with suppress(Unavailable):
                await self.settle_all()
            await asyncio.sleep(SWEEP_SECONDS)

    async def _try(self, reservation: Reservation, budget: Decimal) -> Decimal:
        """Reserve if the budget covers it. Either way, give what was left before."""
        lane, month = reservation.lane, this_month()
        key = {"client": lane.client, "task": lane.scope, "call": lane.name}
        values = {name: getattr(reservation, name) for name in ("model", "agent", "project", "usd")}
        values |= {"month": month, "settled": False, "estimated": False}
        others = select(func.coalesce(func.sum(_ROW.usd), 0)).where(
            _ROW.client == lane.client, _ROW.month == month, ~_is(lane, reservation.attempt)
        )
        async with self.database.transaction() as connection:
            await connection.execute(
                select(func.pg_advisory_xact_lock(1, func.hashtext(lane.client)))
            )
            left: Decimal = budget - (await connection.execute(others)).scalar_one()
            if reservation.usd <= left:
                await connection.execute(
                    insert(LEDGER)
                    .values(**key, attempt=reservation.attempt, **values)
                    .on_conflict_do_update(LEDGER.primary_key, set_=values, where=~_ROW.settled)
                )
        return left


def _is(lane: LaneId, attempt: int) -> ColumnElement[bool]:
    client, task, call = lane
    return and_(
        _ROW.client == client, _ROW.task == task, _ROW.call == call, _ROW.attempt == attempt
    )
