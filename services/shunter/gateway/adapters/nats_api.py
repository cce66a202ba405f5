"""Answers a client's NATS user on `shunter.api.<client>.<operation>`."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from typing import Any

import structlog
from nats import errors
from nats.aio.msg import Msg
from nats.js import api
from nats.js.errors import NotFoundError

from shunter.base.cancellation import stop
from shunter.base.errors import BacklogFull, Invalid, NotFound, TooLarge, suggest
from shunter.base.event_types import types_like
from shunter.base.parsing import parse_as, parse_body
from shunter.bus import subjects
from shunter.bus.connection import retry_on_outage
from shunter.bus.queries import error_headers, request_timeout
from shunter.intake.validation import parse_submission
from shunter_schemas import (
    Answer,
    ApprovalAnswer,
    ApprovalFilter,
    ConsumerView,
    Model,
    NewConsumer,
    Submitted,
    TaskMessage,
    TaskReference,
    check_id,
)

from .. import problems
from ..auth.rights import Identity
from ..context import GatewayContext
from .agent import Agent
from .streams import REFUSALS

_AT_ONCE, _MOST_WAITING = 16, 2000
"""The limits on one client's requests, so that its burst holds up no other client."""
_ID = '{"id": "first"}'

logger = structlog.get_logger()


async def serve(bus: GatewayContext, ready: asyncio.Event) -> None:
    """Answer clients' requests on NATS, until cancelled."""
    slots: dict[str, asyncio.Semaphore] = defaultdict(partial(asyncio.Semaphore, _AT_ONCE))
    running: dict[str, set[asyncio.Task[None]]] = defaultdict(set)

    async def in_turn(client: str, message: Msg) -> None:
        async with slots[client]:
            await _answer(bus, message)

    async def take(message: Msg) -> None:
        own = running[client := message.subject.split(".")[2]]
        if len(own) >= _MOST_WAITING:
            return await _refuse(bus, message, BacklogFull("Too many requests wait. Slow down."))
        own.add(task := asyncio.create_task(in_turn(client, message)))
        return task.add_done_callback(own.discard)

    requests = await bus.log.nc.subscribe(subjects.api("*", "*"), "gateway", take)
    ready.set()
    try:
        await asyncio.Future()
    finally:
        with suppress(errors.Error):
            await requests.unsubscribe()
        await stop(*(task for own in running.values() for task in own))


async def _answer(bus: GatewayContext, message: Msg) -> None:
    *_, client, name = message.subject.split(".")
    try:
        if (operation := _OPERATIONS.get(name)) is None:
            raise NotFound(f'There is no operation "{name}". {suggest(name, _OPERATIONS)}')
        async with request_timeout():
            await bus.admission.clients.check(_checked(client))
        traceparent = (message.headers or {}).get("traceparent")
        agent = Agent(Identity.of_nats_user(client), bus, traceparent=traceparent)
        reply = (await operation(agent, parse_body(message.data or b"{}"))).model_dump_json()
        if len(body := reply.encode()) > bus.log.nc.max_payload:
            raise TooLarge("The reply is larger than the NATS server's max_payload. Use HTTP.")
    except Exception as error:
        if not isinstance(error, REFUSALS):
            logger.exception("request.failed", subject=message.subject)
        return await _refuse(bus, message, error)
    return await _send(bus, message, body, None)


def _checked(client: str) -> str:
    try:
        return check_id(client)
    except ValueError as error:
        raise Invalid(f"The subject's client: {error}.") from None


async def _refuse(bus: GatewayContext, message: Msg, error: Exception) -> None:
    status, detail, _ = problems.explain(error)
    problem = problems.Problem(title=HTTPStatus(status).phrase, status=status, detail=detail)
    await _send(bus, message, problem.model_dump_json().encode(), error_headers(status, detail))


async def _send(
    bus: GatewayContext, message: Msg, body: bytes, headers: dict[str, str] | None
) -> None:
    if message.reply:
        with suppress(errors.Error):
            await bus.log.nc.publish(message.reply, body, headers=headers)


async def _submit(agent: Agent, body: Any) -> Model:
    return Submitted(id=await agent.submit(parse_submission(body)))


async def _task(agent: Agent, body: Any) -> Model:
    return await agent.task(parse_as(TaskReference, body, _ID).id)


async def _cancel(agent: Agent, body: Any) -> Model:
    return await agent.cancel(parse_as(TaskReference, body, _ID).id)


async def _steer(agent: Agent, body: Any) -> Model:
    message = parse_as(TaskMessage, body, '{"id": "first", "text": "Be brief."}')
    await agent.steer(message.id, message.text)
    return Submitted(id=message.id)


async def _approvals(agent: Agent, body: Any) -> Model:
    return await agent.approvals(parse_as(ApprovalFilter, body, '{"state": "pending"}'))


async def _decide(agent: Agent, body: Any) -> Model:
    given = parse_as(ApprovalAnswer, body, '{"id": "first.1", "decision": "approve"}')
    return await agent.decide(given.id, Answer(**given.model_dump(exclude={"id"})))


async def _follow(agent: Agent, body: Any) -> Model:
    """Asking again keeps the consumer's place."""
    client, js = agent.who.client, agent.bus.log.js
    try:
        types = types_like(parse_as(NewConsumer, body, '{"types": ["task.*"]}').types)
    except ValueError as error:
        raise Invalid(f"types: {error}") from None
    config = api.ConsumerConfig(
        name=(name := subjects.follower(client)),
        durable_name=name,
        filter_subjects=[
            subjects.resent(client),
            *(subjects.events(client, type=t) for t in types),
        ],
        deliver_policy=api.DeliverPolicy.NEW,
        ack_policy=api.AckPolicy.EXPLICIT,
    )
    async with request_timeout():
        made = await retry_on_outage(partial(js.add_consumer, subjects.LOG, config))
    pending = (made.num_pending or 0) + (made.num_ack_pending or 0)
    return ConsumerView(stream=subjects.LOG, durable=name, pending=pending)


async def _unfollow(agent: Agent, body: Any) -> Model:
    name = subjects.follower(agent.who.client)
    with suppress(NotFoundError):
        async with request_timeout():
            await retry_on_outage(partial(agent.bus.log.js.delete_consumer, subjects.LOG, name))
    return Model()


_OPERATIONS: Mapping[str, Callable[[Agent, Any], Awaitable[Model]]] = {
    "submit": _submit,
    "task": _task,
    "cancel": _cancel,
    "steer": _steer,
    "approvals": _approvals,
    "decide": _decide,
    "follow": _follow,
    "unfollow": _unfollow,
}
