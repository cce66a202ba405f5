"""Runs today's decisions and prompts over a task's recorded inputs, and compares what they give.

No model is called and nothing takes effect: replies, tool results and people's answers are read
from the record.
"""

import difflib
import json
import re
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from shunter.approval import worker as approval
from shunter.base.errors import SetupError
from shunter.config.tuning import Tuning
from shunter.engine.decisions import Machine
from shunter.engine.effect_state import EffectState
from shunter.engine.recording import FORK
from shunter.executor import worker as executor
from shunter.llm.decide import chat_to_send
from shunter.planner import worker as planner
from shunter.prompting.prompts import Prompts
from shunter.triage import worker as triage
from shunter_schemas import (
    APPROVALS,
    CANCELLED,
    PLAN,
    TRIAGE,
    ApprovalDecided,
    ApprovalResolved,
    ApprovalRestored,
    DeadLetter,
    Envelope,
    Event,
    Failure,
    LlmRequested,
    LlmStarted,
    Model,
    TaskSteered,
    TaskStopping,
    TaskSubmitted,
    TimerFired,
    UnknownEvent,
)

from .timeline import short_id

_GOAL_LANE = re.compile(r"g\d+(-retry)?")
_TIMER = "/timer-"


class Divergence(Model):
    """The first event that would be another today."""

    id: str
    type: str
    diff: str


class Verdict(Model):
    checked: int
    """How many decisions came out as they are recorded."""
    divergence: Divergence | None = None


def verify(events: Sequence[Envelope], prompts: Prompts, tuning: Tuning) -> Verdict:
    if events and isinstance(first := events[0].data, TaskSubmitted) and first.fork:
        prompts = prompts.edited(first.fork.prompts)
    replay, checked = _Replay(events, prompts, tuning), 0
    for event in events:
        if isinstance(event.data, UnknownEvent):
            newer = f"{short_id(event.id)} is {event.type}, version {event.dataversion}"
            raise SetupError(f"{newer}, from a newer release. Verify the task with that one.")
        if decide := replay.decision_behind(event):
            if diff := _difference(event.data, decide):
                found = Divergence(id=short_id(event.id), type=event.type, diff=diff)
                return Verdict(checked=checked, divergence=found)
            checked += 1
        replay.fold(event)
    return Verdict(checked=checked)


Decide = Callable[[], Event | None]


@dataclass
class _Lane:
    machine: Machine[Any] | None
    """None for an effect's lane."""
    state: Any
    last: str | None = None


class _Replay:
    def __init__(self, events: Sequence[Envelope], prompts: Prompts, tuning: Tuning) -> None:
        self._prompts = prompts
        self._seen: dict[str, Envelope] = {}
        self._requests: dict[str, LlmRequested] = {}
        self._lanes: dict[str, _Lane] = {}
        self._dead = dict(_dead_letters(events))
        self._goal = executor.machine(prompts)
        self._machines: dict[str, Machine[Any]] = {
            TRIAGE.lane: triage.machine(prompts),
            PLAN.lane: planner.machine(prompts, tuning),
            APPROVALS.lane: approval.MACHINE,
        }

    def decision_behind(self, recorded: Envelope) -> Decide | None:
        """How to make this event anew. None if it is an input, which came from outside."""
        lane, event = self._lane(recorded.lane), recorded.data
        _check_follows(recorded, lane)
        if (machine := lane.machine) is None:
            request = self._requests.get(recorded.lane)
            if request and not request.outside and isinstance(event, LlmStarted):
                return lambda: self._attempt(request, lane.state, event)
            return None
        if recorded.causedby == lane.last and _is_command(event):
            return None
        if isinstance(event, ApprovalResolved) and event.by == FORK and event.id is None:
            return None
        if failure := self._dead.get(recorded.causedby):
            given_up = machine.give_up(lane.state, self._cause(recorded), failure)
            if given_up and _lines(given_up) == _lines(event):
                return lambda: given_up
        if recorded.causedby == lane.last:
            return lambda: machine.next_event(lane.state)
        cause = self._cause(recorded)
        return lambda: machine.next_event(lane.state) or machine.react(lane.state, cause)

    def fold(self, recorded: Envelope) -> None:
        lane = self._lane(recorded.lane)
        lane.state, lane.last = lane.state.after(recorded.data), recorded.id
        self._seen[recorded.id] = recorded
        if isinstance(recorded.data, LlmRequested):
            self._requests[recorded.data.call] = recorded.data

    def _lane(self, name: str) -> _Lane:
        if name not in self._lanes:
            machine = self._goal if _GOAL_LANE.fullmatch(name) else self._machines.get(name)
            self._lanes[name] = _Lane(machine, machine.start(name) if machine else EffectState())
        return self._lanes[name]

    def _cause(self, recorded: Envelope) -> Envelope:
        id = recorded.causedby or ""
        if _TIMER in id:  # A timer's firing is in a stream of its own, and its id says it all.
            fired = TimerFired(name=id.rpartition(_TIMER)[2])
            return recorded.model_copy(update={"id": id, "type": fired.type, "data": fired})
        if id not in self._seen:
            raise _incomplete(short_id(id))
        return self._seen[id]

    def _attempt(self, request: LlmRequested, work: EffectState, started: LlmStarted) -> LlmStarted:
        """The model and its abilities are as recorded. What it is sent comes from the prompts."""
        native_tools = bool(started.chat.tools)
        chat = chat_to_send(self._prompts, request, work, native_tools=native_tools)
        return started.model_copy(update={"chat": chat})


def _is_command(event: Event) -> bool:
    cancel = event == TaskStopping(failure=CANCELLED)
    return cancel or isinstance(
        event, TaskSubmitted | TaskSteered | ApprovalDecided | ApprovalRestored
    )


def _check_follows(recorded: Envelope, lane: _Lane) -> None:
    number = int(lane.last.rpartition("/")[2]) + 1 if lane.last else 1
    if short_id(recorded.id) != (expected := f"{recorded.lane}/{number}"):
        raise _incomplete(expected)


def _incomplete(id: str) -> SetupError:
    return SetupError(f"The event {id} is missing, or out of order. Export the task again.")


def _dead_letters(events: Sequence[Envelope]) -> Iterator[tuple[str | None, Failure]]:
    """The id of each message that was set aside, and why."""
    for event in events:
        if isinstance(letter := event.data, DeadLetter):
            with suppress(ValidationError):
                yield Envelope.model_validate_json(letter.payload).id, letter.failure


def _difference(recorded: Event, decide: Decide) -> str:
    try:
        if (event := decide()) == recorded:
            return ""
        today = _lines(event) if event else ["(nothing)"]
    except Exception:
        today = traceback.format_exc().splitlines()
    return "\n".join(
        difflib.unified_diff(_lines(recorded), today, "recorded", "today", lineterm="")
    )


def _lines(event: Event) -> list[str]:
    return [event.type, *_fields("", json.loads(event.model_dump_json()))]


def _fields(path: str, value: Any) -> Iterator[str]:
    """A line for each value, and for each line of a text, so that a diff of a prompt is short."""
    match value:
        case dict() if value:
            for key, inner in value.items():
                yield from _fields(f"{path}.{key}".removeprefix("."), inner)
        case list() if value:
            for index, inner in enumerate(value):
                yield from _fields(f"{path}[{index}]", inner)
        case str() if "\n" in value:
            yield f"{path}:"
            yield from (f"  | {line}" for line in value.split("\n"))
        case _:
            yield f"{path}: {json.dumps(value, ensure_ascii=False)}"
