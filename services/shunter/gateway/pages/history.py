"""The list of tasks; and one task with its waterfall, its parts and their events."""

import asyncio
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Annotated, get_args

from fastapi import APIRouter, HTTPException, Query, Response

from shunter.runtime.parsing import parse_as
from shunter.view.waterfall import Waterfall
from shunter_schemas import (
    AttemptReport,
    Id,
    Json,
    LlmStarted,
    NewFork,
    TaskFilter,
    TaskState,
)

from .. import forks
from ..context import promptly
from ..tasks import events_of_task, list_tasks
from .visit import Visit, key_of, like

router = APIRouter()

_A_PAGE = 50

Reader = Annotated[Visit, like("GET /v1/tasks/{id}/events")]


@router.get("/tasks")
async def tasks(visit: Annotated[Visit, like("GET /v1/tasks")]) -> Response:
    which = visit.filters(TaskFilter, limit=_A_PAGE)
    found = await list_tasks(visit.client, visit.bus, which)
    async with promptly():
        projects = sorted(await visit.bus.admission.projects.of(visit.client))
    return visit.page(
        "tasks.html", tasks=found, which=which, projects=projects, states=get_args(TaskState)
    )


@router.get("/tasks/{id}")
async def task(visit: Reader, id: Id) -> Response:
    card = await visit.stories.card(visit.client, id)
    return visit.page("task.html", card=card, waterfall=Waterfall(card.story, datetime.now(UTC)))


@router.get("/tasks/{id}/parts/{name}")
async def part(visit: Reader, id: Id, name: str, skip: Annotated[int, Query(ge=0)] = 0) -> Response:
    story = await visit.stories.of(visit.client, id)
    if (found := next((part for _, part in story.parts() if part.id == name), None)) is None:
        raise HTTPException(404, f'Task "{id}" has no part "{name[:100]}".')
    seqs = found.seqs[skip : skip + _A_PAGE]
    reads = (visit.stories.event(visit.client, id, seq) for seq in seqs)
    events = dict(zip(seqs, await asyncio.gather(*reads), strict=True))
    return visit.page(
        "part.html",
        story=story,
        part=found,
        events=events,
        attempts=_attempts([envelope.data for envelope in events.values()]),
        more=skip + _A_PAGE if len(found.seqs) > skip + _A_PAGE else None,
        models=sorted(visit.bus.config.models),
    )


@router.get("/tasks/{id}/events/{seq}")
async def event(visit: Reader, id: Id, seq: int) -> Response:
    story = await visit.stories.of(visit.client, id)
    if not any(seq in part.seqs for _, part in story.parts()):
        raise HTTPException(404, f'Task "{id}" has no event with the sequence {seq}.')
    envelope = await visit.stories.event(visit.client, id, seq)
    return visit.page(
        "event.html",
        story=story,
        seq=seq,
        event=envelope.model_dump(mode="json"),
        models=sorted(visit.bus.config.models),
    )


@router.get("/tasks/{id}/export")
async def export(visit: Reader, id: Id) -> Response:
    """As `shunter task export` prints it."""
    events = await events_of_task(visit.bus.log, visit.client, id)
    return Response(
        "".join(f"{envelope.model_dump_json()}\n" for envelope in events.values()),
        media_type="application/jsonl",
        headers={"Content-Disposition": f'attachment; filename="{id}.jsonl"'},
    )


@router.post("/tasks/{id}/fork")
async def fork(visit: Annotated[Visit, like("POST /v1/tasks/{id}/fork")], id: Id) -> Json:
    form = await visit.form()
    new = parse_as(
        NewFork, {n: form[n] for n in ("at", "model", "text") if form.get(n, "").strip()}
    )
    events = await events_of_task(visit.bus.log, visit.client, id)
    async with promptly():
        forked = await forks.admit(visit.who, visit.bus, events, new, key_of(form), None)
    return {"go": f"{visit.base}/tasks/{forked}"}


def _attempts(events: Sequence[object]) -> list[tuple[LlmStarted, AttemptReport | None]]:
    """What each attempt at a model call was asked, and what came of it."""
    reports = {each.attempt: each for each in events if isinstance(each, AttemptReport)}
    return [(each, reports.get(each.attempt)) for each in events if isinstance(each, LlmStarted)]
