"""The chat: conversations, and each task as a card."""

import asyncio
from typing import Annotated, cast

from fastapi import APIRouter, HTTPException, Query, Response

from shunter.base.digests import id_from_key
from shunter.base.errors import Invalid
from shunter.base.parsing import parse_as, parse_body
from shunter.bus.queries import request_timeout
from shunter.intake.admission import Resubmission
from shunter_schemas import (
    Answer,
    ConversationView,
    Id,
    Json,
    NewMessage,
    Paged,
    Submission,
    TaskReference,
    TaskSubmitted,
    TurnView,
)

from ..adapters.following import requests
from ..auth.identity import with_priority
from ..routes.approvals import answer_with
from ..routes.tasks import cancel_task
from ..tasks import record_of_task, steer
from .models import model_names
from .page_context import PageContext, filled_in, key_of, requires
from .trackers import Card

router = APIRouter()

TURNS_A_PAGE = 20
_LISTED = 50
_ATTACHMENT_BYTES = 6_000_000
"""The most that can be attached. In base64, with a message, it fits the limit of a request."""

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
    """The button says what the text is. Without one, it answers the question that was shown."""
    form = await ctx.form()
    if form.get("steer"):
        await _steer(ctx, form["steer"], form)
    elif form.get("question") and not form.get("turn"):
        await _answer(ctx, form["question"][:100], _words(form))
    else:
        await _submit(ctx, id, form)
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


@router.post("/tasks/{id}/retry")
async def retry(ctx: Sender, id: Id) -> Json:
    """Submit a task's request again, as a new task of the same conversation."""
    ctx.who.require("Trying a task again", "read")
    key = key_of(await ctx.form())
    async with request_timeout():
        first, *_ = await record_of_task(ctx.bus.log, ctx.client, id)
        asked = cast(TaskSubmitted, (await ctx.bus.log.envelope(first)).data)
        writes = {work.tool for work in (await ctx.trackers.of(ctx.client, id)).writes}
        writes.update(asked.earlier_writes, asked.fork.later_writes if asked.fork else ())
        changes = {
            "fork": None,
            "priority": ctx.who.at_most(asked.priority),
            "earlier_writes": tuple(sorted(writes)),
        }
        again = Resubmission(
            id_from_key(f"{id}/{key}"), asked.project, asked.model_copy(update=changes)
        )
        new = await ctx.bus.admission.admit(ctx.client, again, key, None, ctx.who.principal)
    place = f"chat/{asked.conversation}" if asked.conversation else f"tasks/{new}"
    return {"go": f"{ctx.base}/{place}"}


async def _submit(ctx: PageContext, conversation: str, form: dict[str, str]) -> None:
    fields: Json = {"text": form.get("text", ""), **filled_in(form, "project", "model")}
    fields["attachments"] = parse_body(form.get("attachments", "[]").encode())
    asked = parse_as(Submission, fields | {"conversation": conversation})
    async with request_timeout():
        if form.get("project") == "":
            await ctx.bus.admission.conversations.clear_project(ctx.client, conversation)
        asked = with_priority(ctx.request, asked)
        await ctx.bus.admission.admit(ctx.client, asked, key_of(form), None, ctx.who.principal)


async def _answer(ctx: PageContext, question: str, text: str) -> None:
    ctx.who.require("Answering", "approve")
    try:
        await answer_with(ctx.who, ctx.bus, question, Answer(decision="approve", answer=text))
    except HTTPException as refusal:
        if refusal.status_code != 409:
            raise
        task = question.rpartition(".")[0]
        for asked in await requests(ctx.bus.log, ctx.client, task):
            if asked.id == question and asked.decision and asked.decision.answer == text:
                return  # This is a repeat, as the reply to the first was lost.
        detail = "The question that you began to answer no longer waits, so this was not sent."
        raise HTTPException(409, detail) from None


async def _steer(ctx: PageContext, task: str, form: dict[str, str]) -> None:
    text, id = _words(form), parse_as(TaskReference, {"id": task}).id
    if (await ctx.trackers.of(ctx.client, id)).messages[-1:] != [text]:  # Or it is a repeat.
        await steer(ctx.bus, ctx.client, id, text)


def _words(form: dict[str, str]) -> str:
    if "attachments" in form:
        raise Invalid("Files go only with a new message. Remove them, or send this as one.")
    return parse_as(NewMessage, {"text": form.get("text", "")}).text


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
    cards = [turn.tracker for turn in turns if isinstance(turn, Card)]
    running = next((tracker for tracker in cards if tracker.open and not tracker.stopping), None)
    asks = running.pending if running and ctx.who.has("approve") else []
    return ctx.page(
        "chat.html",
        running=running,
        attachment_limit=_ATTACHMENT_BYTES,
        question=next((ask for ask in asks if ask.action_type == "question"), None),
        model=cards[-1].model if cards else None,
        models=await model_names(ctx),
        conversations=listed,
        current=current,
        turns=turns,
        earlier=earlier,
        projects=sorted(projects),
    )
