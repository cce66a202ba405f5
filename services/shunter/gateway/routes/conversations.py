"""Routes for conversations. A message is a task that names one."""

from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request

from shunter.base.parsing import parse_as
from shunter.bus.queries import request_timeout
from shunter.stores.conversations import ConversationRecord
from shunter_schemas import Conversation, ConversationView, Id, NewSetup, Page, Paged, TurnView

from ..auth.identity import Client, Who
from ..context import Bus, GatewayContext, body_of, json_body

router = APIRouter()


@router.put("/conversations/{id}", openapi_extra=body_of(NewSetup))
async def set_up_conversation(who: Who, bus: Bus, id: Id, request: Request) -> Conversation:
    """Give a conversation, new or not, its setup. That holds for the messages sent from now on."""
    setup = parse_as(NewSetup, await json_body(request), '{"system_prompt": "Be brief."}')
    bus.admission.requests.check_setup(setup)
    async with request_timeout():
        await bus.admission.conversations.set_up(who.client, id, setup)
    if who.has("read"):
        return await get_conversation(who.client, bus, id)
    now = datetime.now(UTC)
    return Conversation(id=id, setup=setup, created_at=now, updated_at=now)


@router.get("/conversations")
async def list_conversations(
    client: Client, bus: Bus, paged: Annotated[Paged, Query()]
) -> Page[ConversationView]:
    """The most recently active first."""
    async with request_timeout():
        return await bus.admission.conversations.page(client, paged)


@router.get("/conversations/{id}")
async def get_conversation(client: Client, bus: Bus, id: Id) -> Conversation:
    """A conversation, with its setup, its state and the summary of its old turns."""
    async with request_timeout():
        return await bus.admission.conversations.describe(await _current(bus, client, id))


@router.get("/conversations/{id}/turns")
async def list_turns(
    client: Client, bus: Bus, id: Id, paged: Annotated[Paged, Query()]
) -> Page[TurnView]:
    """Every turn that has ended, whole and oldest first."""
    async with request_timeout():
        return await bus.admission.conversations.turns(await _current(bus, client, id), paged)


@router.delete("/conversations/{id}", status_code=204)
async def delete_conversation(who: Who, bus: Bus, id: Id) -> None:
    """Forget it. Its tasks stay in the log. 409 while one of them is open."""
    async with request_timeout():
        await bus.admission.turn_taking.advance(who.client, id)
        if not await bus.admission.conversations.delete(who.client, id, may_read=who.has("read")):
            raise _no_such(id)


@router.delete("/conversations/{id}/project", status_code=204)
async def clear_conversation_project(client: Client, bus: Bus, id: Id) -> None:
    """Leave later messages without a project, until one of them names one."""
    async with request_timeout():
        await _current(bus, client, id)
        await bus.admission.conversations.clear_project(client, id)


async def _current(bus: GatewayContext, client: str, id: str) -> ConversationRecord:
    if (record := await bus.admission.turn_taking.current(client, id)) is None:
        raise _no_such(id)
    return record


def _no_such(id: str) -> HTTPException:
    return HTTPException(404, f'There is no conversation "{id}".')
