"""Reserves money before a paid attempt. What it cost is then read from the log, by any replica."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import NamedTuple, TypeAlias

from sqlalchemy import ColumnElement, and_, delete, func, select, update
from sqlalchemy.dialects.postgresql import insert

from shunter.base.cancellation import stopping
from shunter.base.text import may_cost
from shunter.bus.log import Log
from shunter.bus.queries import Unavailable
from shunter.bus.records import events_of
from shunter.bus.retired import Retired
from shunter.bus.subjects import LaneId
from shunter.stores.database import Database
from shunter.stores.task_callers import TaskCallers
from shunter_schemas import Event, Principal
from shunter_schemas.actions import Spender

from . import decide
from .table import LEDGER

_ROW = LEDGER.c


@dataclass(frozen=True)
class Reservation:
    lane: LaneId
    attempt: int
    model: str
    agent: str
    project: str | None
    usd: Decimal
    caller: Principal | None = None
    spender: Spender = "call"


class _Fund(NamedTuple):
    owner: str
    usd: Decimal
    rows: ColumnElement[bool]
    """The condition for the rows that draw on this fund."""
    fix: str = "Raise settings.monthly_budget_usd."


_Shortage: TypeAlias = tuple[_Fund, Decimal]
"""A fund that doesn't cover a reservation, and what it has left."""


def this_month() -> str:
    return datetime.now(UTC).strftime("%Y-%m")


class Ledger:
    """Every method but `sweep` raises Unavailable while PostgreSQL is down."""

    def __init__(self, log: Log, database: Database, system_budget: Decimal | None = None) -> None:
        self._system_budget = system_budget
        self.database = database
        self.log = log
        self._tasks = TaskCallers(log)

    async def reserve(
        self, reservation: Reservation, budget: Decimal, project_budget: Decimal | None = None
    ) -> None:
        """Reserve a call's worst case. Raises a Fault if a budget doesn't cover it."""
        client, project = reservation.lane.client, reservation.project
        all_monthly = and_(_ROW.month == this_month(), ~_ROW.allowed)
        monthly, caller = and_(all_monthly, _ROW.client == client), reservation.caller
        funds = [_Fund(f'client "{client}"', budget, monthly)]
        if project_budget is not None:
            rows = and_(monthly, _ROW.project == project)
            funds.append(_Fund(f'project "{project}"', project_budget, rows))
        if caller and caller.monthly_budget_usd is not None:
            rows, fix = and_(all_monthly, _ROW.key == caller.key), "Use a key with a larger one."
            funds.append(_Fund(f'key "{caller.name}"', caller.monthly_budget_usd, rows, fix))
        if self._system_budget is not None:
            fix = "Raise system_budget_usd."
            funds.append(_Fund("the whole system", self._system_budget, all_monthly, fix))
        if shortage := await self._reserve(reservation, funds, allowed=False):
            fund, left = shortage
            raise decide.over_budget(_wish(reservation), fund.owner, left, fund.usd, fund.fix)

    async def reserve_allowed(self, reservation: Reservation, allowance: Decimal) -> bool:
        """Reserve from the task's allowance, and say whether that covers it."""
        client, task, _ = reservation.lane
        rows = and_(_ROW.client == client, _ROW.task == task, _ROW.allowed)
        funds = [_Fund("the task", allowance, rows)]
        return not await self._reserve(reservation, funds, allowed=True) and bool(allowance)

    async def settle(self, lane: LaneId, attempt: int) -> None:
        """Replace the reservation by the cost, if the attempt has ended."""
        events, row = list[Event](), and_(_is(lane, attempt), ~_ROW.settled)
        with suppress(Retired):
            events = [(await self.log.envelope(e)).data async for e in self.log.read(lane.filter)]
        if not events and await self.log.retired(lane.client, lane.scope):
            archived = (await events_of(self.log, lane.client, lane.scope)).values()
            if not (events := [each.data for each in archived if each.lane == lane.name]):
                async with self.database.transaction() as connection:  # The worst case stands.
                    await connection.execute(
                        update(LEDGER).values(settled=True, estimated=True).where(row)
                    )
        if (report := decide.charge(attempt, events)) is None:
            return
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
            with suppress(Unavailable):  # The archive may be down. Its reservation then stays.
                await self.settle(LaneId(owner, task, call), attempt)

    async def sweep(self) -> None:
        """Settle what a crash or an outage has left open, again and again until cancelled."""
        while not stopping():
            with suppress(Unavailable):
                await self.settle_all()
            await asyncio.sleep(self.log.tuning.ledger_sweep)

    async def _reserve(
        self, reservation: Reservation, funds: list[_Fund], *, allowed: bool
    ) -> _Shortage | None:
        """Reserve from the funds.

        Raises a Fault at the task's own limit, which no allowance lifts.
        """
        own = await self._own_fund(reservation.lane)
        if await self._try(reservation, [*own, *funds], allowed) is None:
            return None
        await self.settle_all()  # Ended calls may have left money over.
        shortage = await self._try(reservation, [*own, *funds], allowed)
        if shortage and own and shortage[0] is own[0]:
            raise decide.over_limit(_wish(reservation), shortage[1], own[0].usd)
        return shortage

    async def _own_fund(self, lane: LaneId) -> list[_Fund]:
        limit = None if lane.scope.startswith("_") else await self._tasks.max_cost(lane)
        rows = and_(_ROW.client == lane.client, _ROW.task == lane.scope)
        return [] if limit is None else [_Fund("the task", limit, rows)]

    async def _try(
        self, reservation: Reservation, funds: list[_Fund], allowed: bool
    ) -> _Shortage | None:
        lane = reservation.lane
        key = {"client": lane.client, "task": lane.scope, "call": lane.name}
        values = {name: getattr(reservation, name) for name in ("model", "agent", "project", "usd")}
        values |= {"settled": False, "estimated": False, "allowed": allowed}
        values |= {"month": this_month(), "day": datetime.now(UTC).date()}
        values["key"] = reservation.caller and reservation.caller.key
        others = select(func.coalesce(func.sum(_ROW.usd), 0)).where(~_is(lane, reservation.attempt))
        async with self.database.transaction() as connection:
            # One lock for all clients, as the system's budget and a service key's span them.
            await connection.execute(select(func.pg_advisory_xact_lock(1, 0)))
            for fund in funds:
                left = fund.usd - (await connection.execute(others.where(fund.rows))).scalar_one()
                if reservation.usd > left:
                    return fund, left
            await connection.execute(
                insert(LEDGER)
                .values(**key, attempt=reservation.attempt, **values)
                .on_conflict_do_update(LEDGER.primary_key, set_=values, where=~_ROW.settled)
            )
        return None


def _wish(reservation: Reservation) -> str:
    return may_cost(reservation.spender, reservation.model, reservation.usd)


def _is(lane: LaneId, attempt: int) -> ColumnElement[bool]:
    client, task, call = lane
    return and_(
        _ROW.client == client, _ROW.task == task, _ROW.call == call, _ROW.attempt == attempt
    )
