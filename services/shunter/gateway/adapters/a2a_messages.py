"""Translates between A2A's messages and tasks, and Shunter's."""

import base64
import uuid
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from a2a import types
from a2a.types import TaskState
from google.protobuf.json_format import MessageToDict, ParseDict

from shunter.base.digests import id_from_key
from shunter.base.errors import Invalid
from shunter.base.parsing import parse_as
from shunter.base.text import as_text
from shunter_schemas import Json, Submission, TaskView, check_id

from .chats import attachment
from .following import answer_of, error_of

STATES = {
    "queued": TaskState.TASK_STATE_SUBMITTED,
    "planning": TaskState.TASK_STATE_WORKING,
    "executing": TaskState.TASK_STATE_WORKING,
    "waiting_approval": TaskState.TASK_STATE_INPUT_REQUIRED,
    "completed": TaskState.TASK_STATE_COMPLETED,
    "failed": TaskState.TASK_STATE_FAILED,
    "cancelled": TaskState.TASK_STATE_CANCELED,
}
_OPTIONS = {"project", "model", "kind", "priority", "result_schema", "deadline", "max_cost_usd"}
_CONTEXT = "a2a_context"


def conversation_of(context: str) -> str:
    """A context's id may be any text."""
    with suppress(ValueError):
        return check_id(context)
    return f"a2a-{id_from_key(context)}"


def context_of(task: TaskView) -> str:
    return str((task.metadata or {}).get(_CONTEXT) or task.conversation or task.id)


def text_of(message: types.Message) -> str:
    data = [as_text(each) for each in _data(message)]
    return "\n\n".join([*(part.text for part in message.parts if part.text), *data])


def submission_of(request: types.SendMessageRequest) -> Submission:
    message = request.message
    if any(part.url for part in message.parts):
        raise Invalid("parts: the agent takes a file as bytes, and not by its address.")
    files = [
        attachment(part.filename, part.media_type, base64.b64encode(part.raw).decode(), number)
        for number, part in enumerate(message.parts, 1)
        if part.HasField("raw")
    ]
    options = MessageToDict(request.metadata) | MessageToDict(message.metadata)
    context = message.context_id or f"a2a-{id_from_key(message.message_id)}"
    fields: Json = {name: value for name, value in options.items() if name in _OPTIONS}
    fields |= {"text": text_of(message), "attachments": files}
    fields |= {"conversation": conversation_of(context), "metadata": {_CONTEXT: context}}
    return parse_as(Submission, fields)


def data_of(message: types.Message) -> Json:
    return next((each for each in _data(message) if isinstance(each, dict)), {})


def task_of(task: TaskView, asks: Sequence[Json] = ()) -> types.Task:
    return types.Task(
        id=task.id,
        context_id=context_of(task),
        status=status_of(task, asks),
        artifacts=filter(None, [artifact_of(task)]),
    )


def status_of(task: TaskView, asks: Sequence[Json] = ()) -> types.TaskStatus:
    """`asks` are the approvals that wait, each with its `url` and `how_to_answer`."""
    if asks and not task.closed_at:
        text = "\n".join(
            f"{ask['description']} ({ask['url']})\n{ask['how_to_answer']}" for ask in asks
        )
        return status(task, TaskState.TASK_STATE_INPUT_REQUIRED, text, {"approvals": asks})
    has_failed = task.state in ("failed", "cancelled")
    return status(task, STATES[task.state], error_of(task) if has_failed else task.waiting_for)


def status(
    task: TaskView, state: TaskState, text: str | None, data: Json | None = None
) -> types.TaskStatus:
    made = types.TaskStatus(state=state)
    made.timestamp.FromDatetime(task.closed_at or datetime.now(UTC))
    if text:
        parts = [types.Part(text=text), *([_part(data)] if data else [])]
        own = {"message_id": uuid.uuid4().hex, "task_id": task.id, "context_id": context_of(task)}
        made.message.CopyFrom(types.Message(**own, role=types.Role.ROLE_AGENT, parts=parts))
    return made


def artifact_of(task: TaskView) -> types.Artifact | None:
    if not task.closed_at or (answer := answer_of(task)) is None:
        return None
    artifact = draft(answer)
    if task.result is not None:
        artifact.parts.append(_part(task.result))
    artifact.metadata.update(task.model_dump(mode="json", include={"artifacts", "not_done"}))
    return artifact


def draft(text: str) -> types.Artifact:
    return types.Artifact(artifact_id="answer", name="answer", parts=[types.Part(text=text)])


def _part(data: Any) -> types.Part:
    ParseDict({"data": data}, part := types.Part())
    return part


def _data(message: types.Message) -> list[Any]:
    return [MessageToDict(part.data) for part in message.parts if part.HasField("data")]
