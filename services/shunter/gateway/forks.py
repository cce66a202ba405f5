"""Admits forks."""

from collections.abc import Iterable, Iterator, Mapping

from shunter.base.digests import digest, id_from_key
from shunter.base.errors import Invalid, SetupError
from shunter.base.parsing import parse_as
from shunter.engine.forks import PREFIX
from shunter.engine.recording import FORK
from shunter.intake.admission import Resubmission
from shunter_schemas import (
    Envelope,
    Fork,
    NewFork,
    Outcome,
    Setup,
    Submission,
    TaskSubmitted,
    ToolRequested,
    ToolStarted,
    TurnStarted,
)

from .auth.rights import Identity
from .context import GatewayContext


async def admit(
    who: Identity,
    bus: GatewayContext,
    events: Mapping[int, Envelope],
    new: NewFork,
    key: str,
    traceparent: str | None,
) -> str:
    """Fork the task that has these events. The same key gives the same fork."""
    first = events[min(events)]
    client, id, asked = first.client, first.subject, first.data
    assert isinstance(asked, TaskSubmitted)
    if new.at and new.at not in events:
        fix = f"See `shunter task replay {id}`."
        raise Invalid(f'at: task "{id}" has no event with the sequence {new.at}. {fix}')
    _check(bus, asked, new)
    before = asked.fork or Fork(task=id, at=0)
    fork = Fork(
        task=id,
        at=new.at,
        model=new.model or before.model,
        prompts=before.prompts | new.prompts,
        later_writes=(*before.later_writes, *_writes(events.values())),
    )
    turns = (each.data.task for each in events.values() if isinstance(each.data, TurnStarted))
    # It is told what the task was told of its conversation, and adds nothing to that.
    changes = {"conversation": None, "history": next(turns, asked).history}
    own = {"fork": fork, "text": new.text or asked.text, "priority": who.at_most(asked.priority)}
    asked = asked.model_copy(update=changes | own)
    again = Resubmission(PREFIX + id_from_key(f"{id}/{key}"), asked.project, asked)
    return await bus.admission.admit(client, again, key, traceparent, who.principal)


def _writes(events: Iterable[Envelope]) -> Iterator[str]:
    """The approved calls that began, or whose result a fork took from its own original."""
    approved: dict[str, ToolRequested] = {}
    for envelope in events:
        event = envelope.data
        if isinstance(event, ToolRequested) and event.approval:
            approved[event.call] = event
        elif isinstance(event, ToolStarted | Outcome) and envelope.lane in approved:
            call = approved.pop(envelope.lane)
            if isinstance(event, ToolStarted) or call.approval == FORK:
                yield digest(call.tool, call.arguments)


def _check(bus: GatewayContext, asked: TaskSubmitted, new: NewFork) -> None:
    requests = bus.admission.requests
    requests.check_setup(parse_as(Setup, {"model": new.model}))
    if asked.action and (new.text is not None or new.prompts):
        raise Invalid("A named action's prompt is its file. Edit that, and run it again.")
    if new.text is not None:
        parse_as(Submission, {"text": new.text})
    try:
        requests.prompts.edited(new.prompts)
    except SetupError as error:
        raise Invalid(str(error)) from None
