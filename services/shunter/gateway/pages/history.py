"""The list of tasks; and one task with its waterfall, its parts and their events."""

import asyncio
from collections.abc import Sequence
from datetime import UTC, date, datetime, time, timedelta
from typing import Annotated, get_args
from zoneinfo import ZoneInfo

from fastapi import APIRouter, HTTPException, Query, Response
from pydantic import Field

from shunter.base.parsing import parse_as
from shunter.bus.queries import request_timeout
from shunter.view.waterfall import Waterfall
from shunter_schemas import (
    AttemptReport,
    Id,
    Json,
    LlmStarted,
    Model,
    NewFork,
    TaskFilter,
    TaskState,
)

from .. import forks
from ..routes.tasks import list_tasks
from ..tasks import events_of_task
from .models import model_names
from .page_context import PageContext, filled_in, key_of, requires

router = APIRouter()

_A_PAGE = 50
_FORK = "POST /v1/tasks/{id}/fork"
_Day = Annotated[date, Field(gt=date(1970, 1, 1), lt=date(9999, 1, 1))]

Reader = Annotated[PageContext, requires("GET /v1/tasks/{id}/events")]


class _Days(Model):
    """The first and the last day of a list, in the reader's time zone."""

    first: _Day | None = Field(None, alias="first_day")
    last: _Day | None = Field(None, alias="last_day")
    zone: ZoneInfo = ZoneInfo("UTC")

    def start(self, day: date | None, days_later: int = 0) -> datetime | None:
        return datetime.combine(day + timedelta(days_later), time(), self.zone) if day else None


@router.get("/tasks")
async def tasks(ctx: Annotated[PageContext, requires("GET /v1/tasks")]) -> Response:
    which = ctx.filters(TaskFilter, limit=_A_PAGE)
    days = ctx.filters(_Days)
    which = which.model_copy(
        update={"since": days.start(days.first), "before": days.start(days.last, 1)}
    )
    found = await list_tasks(ctx.client, ctx.bus, which)
    async with request_timeout():
        projects = sorted(await ctx.bus.admission.projects.of(ctx.client))
    return ctx.page(
        "tasks.html",
        tasks=found,
        which=which,
        days=days,
        projects=projects,
        states=get_args(TaskState),
    )


@router.get("/tasks/{id}")
async def task(ctx: Reader, id: Id) -> Response:
    card = await ctx.trackers.card(ctx.client, id)
    return ctx.page("task.html", card=card, waterfall=Waterfall(card.tracker, datetime.now(UTC)))


@router.get("/tasks/{id}/parts/{name}")
async def part(ctx: Reader, id: Id, name: str, skip: Annotated[int, Query(ge=0)] = 0) -> Response:
    tracker = await ctx.trackers.of(ctx.client, id)
    if (found := next((part for _, part in tracker.parts() if part.id == name), None)) is None:
        raise HTTPException(404, f'Task "{id}" has no part "{name[:100]}".')
    seqs = found.seqs[skip : skip + _A_PAGE]
    reads = (ctx.trackers.event(ctx.client, id, seq) for seq in seqs)
    events = dict(zip(seqs, await asyncio.gather(*reads), strict=True))
    return ctx.page(
        "part.html",
        tracker=tracker,
        part=found,
        events=events,
        attempts=_attempts([envelope.data for envelope in events.values()]),
        more=skip + _A_PAGE if len(found.seqs) > skip + _A_PAGE else None,
        models=await _models_for_a_fork(ctx),
    )


@router.get("/tasks/{id}/events/{seq}")
async def event(ctx: Reader, id: Id, seq: int) -> Response:
    tracker = await ctx.trackers.of(ctx.client, id)
    if not any(seq in part.seqs for _, part in tracker.parts()):
        raise HTTPException(404, f'Task "{id}" has no event with the sequence {seq}.')
    envelope = await ctx.trackers.event(ctx.client, id, seq)
    return ctx.page(
        "event.html",
        tracker=tracker,
        seq=seq,
        event=envelope.model_dump(mode="json"),
        models=await _models_for_a_fork(ctx),
    )


@router.get("/tasks/{id}/export")
async def export(ctx: Reader, id: Id) -> Response:
    """Download a task's events, as `shunter task export` prints them."""
    events = await events_of_task(ctx.bus.log, ctx.client, id)
    return Response(
        "".join(f"{envelope.model_dump_json()}\n" for envelope in events.values()),
        media_type="application/jsonl",
        headers={"Content-Disposition": f'attachment; filename="{id}.jsonl"'},
    )


@router.post("/tasks/{id}/fork")
async def fork(ctx: Annotated[PageContext, requires(_FORK)], id: Id) -> Json:
    form = await ctx.form()
    new = parse_as(NewFork, filled_in(form, "at", "model", "text"))
    events = await events_of_task(ctx.bus.log, ctx.client, id)
    async with request_timeout():
        forked = await forks.admit(ctx.who, ctx.bus, events, new, key_of(form), None)
    return {"go": f"{ctx.base}/tasks/{forked}"}


async def _models_for_a_fork(ctx: PageContext) -> list[str]:
    return await model_names(ctx) if ctx.may(_FORK) else []


def _attempts(events: Sequence[object]) -> list[tuple[LlmStarted, AttemptReport | None]]:
    """The prompt and the result of each attempt at a model call."""
    reports = {each.attempt: each for each in events if isinstance(each, AttemptReport)}
    return [(each, reports.get(each.attempt)) for each in events if isinstance(each, LlmStarted)]
