"""A run of AG-UI: a task from its start, or from an interrupt, up to its end or the next one."""

import uuid
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from typing import Any

from ag_ui import core
from ag_ui.encoder import EventEncoder
from fastapi import HTTPException, Response
from pydantic import ValidationError

from shunter.base.errors import Invalid
from shunter.base.parsing import cause_of, parse_as
from shunter_schemas import Answer, ApprovalView, Json, Message, TaskReference, TaskView

from .. import problems
from .agent import Agent
from .chats import attachment, submission_of
from .following import Draft, Ended, NeedsAnswers, Progress, Thinking, answer_of, error_of
from .streams import REFUSALS, abandon, task_stream

_OPTIONS = {"project", "model", "kind", "priority", "metadata", "result_schema"}
_OPTIONS |= {"deadline", "max_cost_usd"}
_TEXT = {"type": "string"}
_REPLY = {"type": "object", "properties": {"answer": _TEXT}, "required": ["answer"]}
_VERDICT = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "editedArgs": {"type": "object"}},
    "required": ["approved"],
}


async def run(agent: Agent, body: Any) -> Response:
    try:
        given = core.RunAgentInput.model_validate(body)
    except ValidationError as error:
        first = error.errors()[0]
        raise Invalid(f"{'.'.join(map(str, first['loc'])) or 'body'}: {cause_of(first)}") from None
    agent.check_may_follow()
    task, after = await (_resume if given.resume else _submit)(agent, given)
    own, encoder = _Run(agent, given, task), EventEncoder()

    async def frames() -> AsyncGenerator[bytes, None]:
        async with aclosing(own.events(after)) as events:
            async for event in events:
                yield encoder.encode(event).encode()

    async def hung_up() -> None:
        if not own.finished:
            await abandon(agent, task)

    return task_stream(agent, frames(), hung_up, headers={"X-Shunter-Task": task})


async def _submit(agent: Agent, given: core.RunAgentInput) -> tuple[str, int]:
    props = given.forwarded_props if isinstance(given.forwarded_props, dict) else {}
    fields = {name: value for name, value in props.items() if name in _OPTIONS}
    known = (f"{each.description}:\n{each.value}" for each in given.context or ())
    messages = [Message(role="system", content=text) for text in known]
    messages += filter(None, map(_message, given.messages))
    fields["attachments"] = [*_attachments(given.messages[-1])] if given.messages else []
    asked = await submission_of(agent, messages, fields)
    return await agent.submit(asked, f"ag-ui/{given.thread_id}/{given.run_id}"), 0


def _message(said: core.Message) -> Message | None:
    match said:
        case core.UserMessage(content=list(parts)):
            texts = (part.text for part in parts if isinstance(part, core.TextPart))
            return Message(role="user", content="\n".join(texts))
        case core.UserMessage(content=str(text)):
            return Message(role="user", content=text)
        case core.AssistantMessage(content=str(text)):
            return Message(role="assistant", content=text)
        case core.SystemMessage(content=text) | core.DeveloperMessage(content=text):
            return Message(role="system", content=text)
    return None


def _attachments(said: core.Message) -> Iterator[Json]:
    parts = said.content if isinstance(said, core.UserMessage) else ""
    for number, part in enumerate(parts if isinstance(parts, list) else (), 1):
        if not isinstance(part, core.TextPart):
            if not isinstance(source := getattr(part, "source", None), core.DataSource):
                raise Invalid("messages: the agent takes a file as data, and not by its address.")
            name = part.metadata.get("filename") if isinstance(part.metadata, dict) else None
            yield attachment(name, source.mime_type, source.value, number)


async def _resume(agent: Agent, given: core.RunAgentInput) -> tuple[str, int]:
    answers = {entry.interrupt_id: _answer(entry) for entry in given.resume or ()}
    if len(tasks := {id.rpartition(".")[0] for id in answers}) != 1:
        raise Invalid("resume: the interrupts must be those of one run.")
    task, after = parse_as(TaskReference, {"id": tasks.pop()}).id, await agent.now()
    waiting = {approval.id for approval in await agent.pending(task)}
    await agent.task(task)
    for id in (id for id in answers if id in waiting):  # Somebody may have answered elsewhere.
        try:
            await agent.decide(id, answers[id])
        except HTTPException as refusal:
            if refusal.status_code != 409:
                raise
    return task, after


def _answer(entry: core.ResumeEntry) -> Answer:
    """The answer that an entry gives. Only an explicit yes approves."""
    if entry.status == "cancelled":
        return Answer(decision="reject")
    fields = dict(entry.payload) if isinstance(entry.payload, dict) else {}
    approved, edited = fields.pop("approved", None), fields.pop("editedArgs", None)
    if approved is True:
        fields |= {"decision": "edit", "arguments": edited} if edited else {"decision": "approve"}
    elif approved is False:
        fields["decision"] = "reject"
    elif not fields.keys() & {"decision", "answer"}:
        raise Invalid('resume: give a payload such as {"approved": true} or {"answer": "Red"}.')
    return parse_as(Answer, fields)


class _Run:
    def __init__(self, agent: Agent, given: core.RunAgentInput, task: str) -> None:
        self.finished = False
        self._agent = agent
        self._given = given
        self._task = task
        self._ids: Json = {"thread_id": given.thread_id, "run_id": given.run_id}
        self._reasoning: str | None = None
        self._text: str | None = None
        """The ids of the messages that are open."""
        self._drafts: list[str] = []

    async def events(self, after: int) -> AsyncGenerator[core.BaseEvent, None]:
        yield core.RunStartedEvent(**self._ids, metadata={"task": self._task})
        try:
            async with aclosing(self._agent.updates(self._task, after, live=True)) as updates:
                async for update in updates:
                    self.finished = isinstance(update, NeedsAnswers | Ended)
                    match update:
                        case Progress(line):
                            events = self._reason(f"{line}\n")
                        case Thinking(text):
                            events = self._reason(text)
                        case Draft(text, restarts):
                            events = self._write(text, restarts)
                        case NeedsAnswers(approvals):
                            events = self._interrupt(approvals)
                        case Ended(task):
                            events = self._end(task)
                    for event in events:
                        yield event
                    if self.finished:
                        return
        except REFUSALS as error:
            self.finished = True
            yield core.RunErrorEvent(message=problems.explain(error)[1])

    def _reason(self, text: str) -> Iterator[core.BaseEvent]:
        if self._reasoning is None:
            self._reasoning = id = uuid.uuid4().hex
            yield core.ReasoningStartEvent(message_id=id)
            yield core.ReasoningMessageStartEvent(message_id=id, role="reasoning")
        yield core.ReasoningMessageContentEvent(message_id=self._reasoning, delta=text)

    def _write(self, text: str, restarts: bool) -> Iterator[core.BaseEvent]:
        if restarts or self._text is None:
            yield from self._close()
            self._text = uuid.uuid4().hex
            self._drafts.append("")
            yield core.TextMessageStartEvent(message_id=self._text, role="assistant")
        if text:
            self._drafts[-1] += text
            yield core.TextMessageContentEvent(message_id=self._text, delta=text)

    def _close(self) -> Iterator[core.BaseEvent]:
        if self._reasoning:
            yield core.ReasoningMessageEndEvent(message_id=self._reasoning)
            yield core.ReasoningEndEvent(message_id=self._reasoning)
        if self._text:
            yield core.TextMessageEndEvent(message_id=self._text)
        self._reasoning = self._text = None

    def _settle(self, answer: str) -> Iterator[core.BaseEvent]:
        """Drafts that did not become the answer are taken back."""
        drafts = self._drafts
        if len(drafts) <= 1 and answer.startswith(sent := "".join(drafts)):
            yield from self._write(answer.removeprefix(sent), restarts=False) if answer else ()
            yield from self._close()
            return
        yield from self._close()
        final = [core.AssistantMessage(id=uuid.uuid4().hex, content=answer)] if answer else []
        yield core.MessagesSnapshotEvent(messages=[*self._given.messages, *final])

    def _interrupt(self, approvals: tuple[ApprovalView, ...]) -> Iterator[core.BaseEvent]:
        yield from self._settle("")
        interrupts = [
            core.Interrupt(
                id=each.id,
                reason="input_required" if each.action_type == "question" else "confirmation",
                message=each.description,
                response_schema=_REPLY if each.action_type == "question" else _VERDICT,
                expires_at=each.deadline.isoformat() if each.deadline else None,
                metadata=each.model_dump(mode="json", exclude_none=True)
                | {"url": self._agent.link_to(each)},
            )
            for each in approvals
        ]
        outcome = core.RunFinishedInterruptOutcome(interrupts=interrupts)
        yield core.RunFinishedEvent(**self._ids, outcome=outcome)

    def _end(self, task: TaskView) -> Iterator[core.BaseEvent]:
        yield from self._settle((answer := answer_of(task)) or "")
        if answer is not None:
            outcome = core.RunFinishedSuccessOutcome()
            yield core.RunFinishedEvent(**self._ids, result=task.result, outcome=outcome)
        elif task.state == "cancelled" and not task.error:
            yield core.RunFinishedEvent(**self._ids, outcome=core.RunFinishedCancelledOutcome())
        else:
            yield core.RunErrorEvent(message=error_of(task), code=task.error_kind)
