"""A task as a user hands it in, on the bus or over HTTP."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import AfterValidator, ConfigDict, Field, field_validator, model_validator

from .attachments import AttachedFile
from .base import Json, Model, Priority, Usd
from .conversations import NewReply
from .ids import Id
from .limits import MAX_TEXT_BYTES
from .replies import TaskKind
from .settings import seconds_in

RESULT_BRANCH = r"shunter/[a-z0-9-]{1,60}-[0-9a-f]{8}(?:-[0-9]+)?"
ResultBranchName: TypeAlias = Annotated[str, Field(pattern=f"^{RESULT_BRANCH}$")]
MOST_BRANCHES = 10


class Turn(Model):
    """An earlier message."""

    role: Literal["system", "user", "assistant"]
    content: str


class Addressed(Model):
    """A body whose client comes from the subject or the token, whatever it says itself."""

    @model_validator(mode="before")
    @classmethod
    def _ignore_client(cls, raw: Any) -> Any:
        return {k: v for k, v in raw.items() if k != "client"} if isinstance(raw, dict) else raw


def deadline_in(text: str) -> float | datetime:
    """Seconds, or a time."""
    with suppress(ValueError):
        return seconds_in(text)
    with suppress(ValueError, OverflowError):
        time = datetime.fromisoformat(text)
        if time.tzinfo and 2000 <= time.year <= 2200:
            return time.astimezone(UTC)
    raise ValueError('write a duration such as "10m", or a time such as "2030-01-31T18:00:00Z"')


def _check_deadline(text: str) -> str:
    deadline_in(text)
    return text


class NewMessage(Model):
    """The body of `POST /v1/tasks/{id}/messages`."""

    model_config = ConfigDict(extra="forbid")

    text: Annotated[str, Field(pattern=r"\S", max_length=20_000)]


class Submitted(Model):
    """The task is stored, and will run."""

    id: str


class Submission(Addressed):
    """The body of `shunter.submit.<client>` and of `POST /v1/tasks`."""

    model_config = ConfigDict(extra="forbid")

    text: str
    """What to do, in any language; at most 1 MB."""
    task_id: Id | None = None
    """The same id never runs twice. Without one, Shunter makes one."""
    project: Id | None = None
    """The configured project whose files the task may read."""
    also_read: Annotated[tuple[Id, ...], Field(max_length=8)] = ()
    """Further projects, which it may search and read, but not change."""
    conversation: Id | None = None
    """The task waits for this conversation's earlier turns, and is told of them."""
    state: Json | None = None
    """The application's whole state. The model is told what has changed."""
    reply: NewReply | None = None
    """Asks for checked JSON, or changes what the conversation's setup asks for."""
    free_chat: bool = False
    """Asks for plain text, although the conversation has a reply schema."""
    priority: Priority = "foreground"
    context: str | tuple[Turn, ...] | None = None
    """Background for the model: text, or earlier messages."""
    branches: Annotated[tuple[ResultBranchName, ...], Field(max_length=MOST_BRANCHES)] = ()
    """Branches of earlier tasks in this project, on which it builds."""
    metadata: Json | None = None
    """Echoed on the task's first and closing events."""
    attachments: Annotated[tuple[AttachedFile, ...], Field(max_length=20)] = ()
    """Images go to the model. Other files can be read and searched."""
    kind: TaskKind | None = None
    """How it starts. With this, no model is asked to classify it."""
    model: str | None = None
    """The model, or the tier, for all of its calls."""
    result_schema: Json | None = None
    """It works as usual, and ends with JSON in `result` that fits this schema."""
    deadline: Annotated[str, AfterValidator(_check_deadline)] | None = None
    """A duration such as "10m", or a time with its zone. If it has not ended by then, it fails."""
    max_cost_usd: Annotated[Usd, Field(ge=0, le=10**9)] | None = None
    """No call or job begins that could take its cost beyond this."""
    untrusted: bool = False
    """A stranger wrote some of it. No approval is waived for it, and it can store no memory."""
    version: Literal[1] = 1

    @model_validator(mode="after")
    def _check_reply(self) -> Self:
        if self.reply and self.free_chat:
            raise ValueError("give either reply or free_chat")
        if len({file.name for file in self.attachments}) < len(self.attachments):
            raise ValueError("two attachments have the same name")
        if problem := next(filter(None, (file.problem for file in self.attachments)), None):
            raise ValueError(problem)
        return self

    @field_validator("text")
    @classmethod
    def _check_text(cls, text: str) -> str:
        if not text.strip():
            raise ValueError("it is empty; say what the task is")
        if (size := len(text.encode(errors="replace"))) > MAX_TEXT_BYTES:
            raise ValueError(f"it has {size:,} bytes, and the limit for a task's text is 1 MB")
        return text
