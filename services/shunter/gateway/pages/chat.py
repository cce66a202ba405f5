"""The chat: conversations, and each task as a card."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Response

from shunter.base.digests import id_from_key
from shunter.base.parsing import parse_as
from shunter_schemas import ConversationView, Id, Json, Paged, Submission, TurnView

from ..auth.identity import with_priority
from ..context import request_timeout
from ..routes.tasks import cancel_task
from .page_context import PageContext, key_of, requires
from .trackers import Card

router = APIRouter()

TURNS_A_PAGE = 20
_LISTED = 50

Reader = Annotated[PageContext, requires("GET /v1/conversations")]
Sender = Annotated[PageContext, requires("POST /v1/tasks")]


@router.get("/chat")
async def new_conversation(ctx: Reader) -> Response:
    return await _page(ctx, None, [], earlier=0)


@router.get("/chat/{id}")
async def conversation(
    ctx: Reader, id: Id, until: Annotated[int | None, Query(ge=1)] = None
) -> Response:
    admission = ctx.bus.admission
    async with request_timeout():
        if (record := await admission.turn_taking.current(ctx.client, id)) is None:
            raise HTTPException(404, f'There is no conversation "{id}".')
        earlier = max(min(until or record.head.turns, record.head.turns) - TURNS_A_PAGE, 0)
        wanted = Paged(cursor=str(earlier), limit=min(until or TURNS_A_PAGE, TURNS_A_PAGE))
        ended = (await admission.conversations.turns(record, wanted)).items
    waiting = () if until else record.head.open_tasks[:TURNS_A_PAGE]
    turns = await asyncio.gather(
        *(_turn(ctx, turn.task, turn) for turn in ended),
        *(_turn(ctx, task, None) for task in waiting),
    )
    return await _page(ctx, record.head, [turn for turn in turns if turn], earlier)


@router.post("/chat")
async def begin(ctx: Sender) -> Json:
    form = await ctx.form()
    id = f"chat-{id_from_key(key_of(form))[:12]}"  # The same, if it is sent again.
    await _submit(ctx, id, form)
    return {"go": f"{ctx.base}/chat/{id}"}


@router.post("/chat/{id}")
async def send(ctx: Sender, id: Id) -> Json:
    await _submit(ctx, id, await ctx.form())
    return {"go": f"{ctx.base}/chat/{id}"} if "until" in ctx.request.query_params else {}


@router.get("/tasks/{id}/card")
async def card(
    ctx: Annotated[PageContext, requires("GET /v1/tasks/{id}/events")], id: Id
) -> Response:
    return ctx.page("card_alone.html", card=await ctx.trackers.card(ctx.client, id))


@router.post("/tasks/{id}/cancel")
async def cancel(
    ctx: Annotated[PageContext, requires("POST /v1/tasks/{id}/cancel")], id: Id
) -> Json:
    await cancel_task(ctx.who, ctx.bus, id)
    return {}


async def _submit(ctx: PageContext, conversation: str, form: dict[str, str]) -> None:
    fields = {"text": form.get("text", ""), "project": form.get("project") or None}
    asked = with_priority(
        ctx.request, parse_as(Submission, fields | {"conversation": conversation})
    )
    async with request_timeout():
        await ctx.bus.admission.admit(ctx.client, asked, key_of(form), None, ctx.who.principal)


async def _turn(ctx: PageContext, task: str, words: TurnView | None) -> Card | TurnView | None:
    """A turn may outlast its task."""
    try:
        return await ctx.trackers.card(ctx.client, task)
    except HTTPException:
        return words


async def _page(
    ctx: PageContext, current: ConversationView | None, turns: list[Card | TurnView], earlier: int
) -> Response:
    admission = ctx.bus.admission
    async with request_timeout():
        listed = await admission.conversations.page(ctx.client, ctx.filters(Paged, limit=_LISTED))
        projects = await admission.projects.of(ctx.client)
    return ctx.page(
        "chat.html",
        conversations=listed,
        current=current,
        turns=turns,
        earlier=earlier,
        projects=sorted(projects),
    )
