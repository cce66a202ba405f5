"""The chat: conversations, and each task as a card."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Response

from shunter.runtime.admission import id_from_key
from shunter.runtime.parsing import parse_as
from shunter_schemas import ConversationView, Id, Json, Paged, Submission, TurnView

from ..context import promptly, with_priority
from ..tasks import cancel_task
from .stories import Card
from .visit import Visit, key_of, like

router = APIRouter()

TURNS_A_PAGE = 20
_LISTED = 50

Reader = Annotated[Visit, like("GET /v1/conversations")]
Sender = Annotated[Visit, like("POST /v1/tasks")]


@router.get("/chat")
async def new_conversation(visit: Reader) -> Response:
    return await _page(visit, None, [], earlier=0)


@router.get("/chat/{id}")
async def conversation(
    visit: Reader, id: Id, until: Annotated[int | None, Query(ge=1)] = None
) -> Response:
    admission = visit.bus.admission
    async with promptly():
        if (kept := await admission.turn_taking.advance(visit.client, id)) is None:
            raise HTTPException(404, f'There is no conversation "{id}".')
        earlier = max(min(until or kept.head.turns, kept.head.turns) - TURNS_A_PAGE, 0)
        wanted = Paged(cursor=str(earlier), limit=min(until or TURNS_A_PAGE, TURNS_A_PAGE))
        ended = (await admission.conversations.turns(kept, wanted)).items
    waiting = () if until else kept.head.open_tasks[:TURNS_A_PAGE]
    turns = await asyncio.gather(
        *(_turn(visit, turn.task, turn) for turn in ended),
        *(_turn(visit, task, None) for task in waiting),
    )
    return await _page(visit, kept.head, [turn for turn in turns if turn], earlier)


@router.post("/chat")
async def begin(visit: Sender) -> Json:
    form = await visit.form()
    id = f"chat-{id_from_key(key_of(form))[:12]}"  # The same, if it is sent again.
    await _submit(visit, id, form)
    return {"go": f"{visit.base}/chat/{id}"}


@router.post("/chat/{id}")
async def send(visit: Sender, id: Id) -> Json:
    await _submit(visit, id, await visit.form())
    return {"go": f"{visit.base}/chat/{id}"} if "until" in visit.request.query_params else {}


@router.get("/tasks/{id}/card")
async def card(visit: Annotated[Visit, like("GET /v1/tasks/{id}/events")], id: Id) -> Response:
    return visit.page("card_alone.html", card=await visit.stories.card(visit.client, id))


@router.post("/tasks/{id}/cancel")
async def cancel(visit: Annotated[Visit, like("POST /v1/tasks/{id}/cancel")], id: Id) -> Json:
    await cancel_task(visit.who, visit.bus, id)
    return {}


async def _submit(visit: Visit, conversation: str, form: dict[str, str]) -> None:
    fields = {"text": form.get("text", ""), "project": form.get("project") or None}
    asked = with_priority(
        visit.request, parse_as(Submission, fields | {"conversation": conversation})
    )
    async with promptly():
        await visit.bus.admission.admit(visit.client, asked, key_of(form), None)


async def _turn(visit: Visit, task: str, words: TurnView | None) -> Card | TurnView | None:
    """A turn may outlast its task."""
    try:
        return await visit.stories.card(visit.client, task)
    except HTTPException:
        return words


async def _page(
    visit: Visit, current: ConversationView | None, turns: list[Card | TurnView], earlier: int
) -> Response:
    admission = visit.bus.admission
    async with promptly():
        listed = await admission.conversations.page(
            visit.client, visit.filters(Paged, limit=_LISTED)
        )
        projects = await admission.projects.of(visit.client)
    return visit.page(
        "chat.html",
        conversations=listed,
        current=current,
        turns=turns,
        earlier=earlier,
        projects=sorted(projects),
    )
