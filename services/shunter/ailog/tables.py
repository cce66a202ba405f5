"""The tables of the ailog worker. Nobody else reads or writes them."""

from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any
from uuid import UUID

from sqlalchemy import (
    JSON,
    BigInteger,
    DateTime,
    Index,
    LargeBinary,
    Numeric,
    Text,
    TypeDecorator,
    Uuid,
    text,
)
from sqlalchemy.dialects.postgresql import ARRAY
from sqlmodel import Field, SQLModel

from shunter.base.text import storable
from shunter_schemas import Json

MIGRATIONS = Path(__file__).with_name("migrations")
# These stand in queries as they are. With parameters, the partial indexes would go unused.
IS_OPEN = "closed_at IS NULL"
HAS_NOT_COMPLETED = "state IN ('failed', 'cancelled')"
IS_NO_SUCCESS = "status <> 'success'"
HAS_TEXT = "outside AND octet_length(events) > 0"
SEARCHED = (
    "(id || ' ' || coalesce(text, '') || ' ' || coalesce(answer, '') || ' ' || coalesce(error, ''))"
)
"""Where the server has pg_trgm, the index `tasks_words` has this of every closed task."""


class AnyText(TypeDecorator[str]):
    """Takes any text. The JSON columns keep the original."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Any) -> str | None:
        return value and storable(value)


def _column(type: Any, **options: Any) -> Any:
    return Field(sa_type=type, **options)


# `json` rather than `jsonb`, which refuses NUL and reorders keys.
_JSON = JSON(none_as_null=True)
_TIME = DateTime(timezone=True)


def _where(name: str, condition: str, *columns: str) -> Index:
    return Index(name, *columns, postgresql_where=text(condition))


class ScopeRow(SQLModel, table=True):
    """The archive: every lasting event of a scope, packed."""

    __tablename__ = "archive"
    __table_args__ = (
        Index("archive_oldest", "outside", "time"),
        _where("archive_with_text", HAS_TEXT, "time"),
        Index(
            "archive_parts", "parts", postgresql_using="gin", postgresql_with={"fastupdate": "off"}
        ),
    )

    client: str = _column(AnyText, primary_key=True)
    scope: str = _column(AnyText, primary_key=True)
    outside: bool
    """Whether it is a call from the model endpoints."""
    first_seq: int = _column(BigInteger)
    last_seq: int = _column(BigInteger)
    time: datetime = _column(_TIME)
    """That of its last event."""
    parts: list[UUID] = _column(ARRAY(Uuid))
    events: bytes = _column(LargeBinary)
    """Empty for a call of which only the figures are kept."""


class PartRow(SQLModel, table=True):
    """A message, a list of tools or an image. It goes when the last scope that has it does."""

    __tablename__ = "parts"

    hash: UUID = _column(Uuid, primary_key=True)
    data: bytes = _column(LargeBinary)


class LoggedScopeRow(SQLModel, table=True):
    """An archived scope that has yet to leave the log."""

    __tablename__ = "logged_scopes"
    __table_args__ = (Index("logged_scopes_oldest", "outside", "time"),)

    client: str = _column(AnyText, primary_key=True)
    scope: str = _column(AnyText, primary_key=True)
    outside: bool
    time: datetime = _column(_TIME)


class MissedRow(SQLModel, table=True):
    """A scope that left the log before its client's follower had acknowledged all of it."""

    __tablename__ = "missed_scopes"
    __table_args__ = (Index("missed_scopes_oldest", "client", "first_seq"),)

    client: str = _column(AnyText, primary_key=True)
    scope: str = _column(AnyText, primary_key=True)
    first_seq: int = _column(BigInteger)
    """That of the first event that it has missed."""


class DeadLetterRow(SQLModel, table=True):
    __tablename__ = "dead_letters"
    __table_args__ = (Index("dead_letters_newest", "client", "seq"),)

    client: str = _column(AnyText, primary_key=True)
    scope: str = _column(AnyText, primary_key=True)
    seq: int = _column(BigInteger, primary_key=True)
    time: datetime = _column(_TIME)
    event: str = _column(Text)


class UsageRow(SQLModel, table=True):
    """Totals of the AI log, which outlive its rows."""

    __tablename__ = "usage"

    day: date = Field(primary_key=True)
    client: str = _column(AnyText, primary_key=True)
    caller: str = _column(AnyText, primary_key=True)
    """Empty for a task that came over NATS."""
    model: str = _column(AnyText, primary_key=True)
    calls: int = _column(BigInteger)
    prompt_tokens: Decimal = _column(Numeric)
    completion_tokens: Decimal = _column(Numeric)
    gpu_ms: Decimal = _column(Numeric)
    cost_usd: Decimal = _column(Numeric)


class TaskRow(SQLModel, table=True):
    """The task index. Events may arrive in any order, so any column may still be empty."""

    __tablename__ = "tasks"
    __table_args__ = (
        Index("tasks_newest", "client", "seq"),
        Index("tasks_submitted", "client", "submitted_at"),
        _where("tasks_open", IS_OPEN, "client", "seq"),
        _where("tasks_not_completed", HAS_NOT_COMPLETED, "client", "state", "seq"),
        _where("tasks_project", "project IS NOT NULL", "client", "project", "seq"),
        _where("tasks_conversation", "conversation IS NOT NULL", "client", "conversation", "seq"),
        _where("tasks_forks", "fork_of IS NOT NULL", "client", "fork_of"),
    )

    client: str = _column(AnyText, primary_key=True)
    id: str = _column(AnyText, primary_key=True)
    seq: int | None = _column(BigInteger)
    """The sequence of `task.submitted`."""
    state: str | None = _column(AnyText)
    state_seq: int | None = _column(BigInteger)
    """The sequence of the event that set `state`."""
    text: str | None = _column(AnyText)
    project: str | None = _column(AnyText)
    conversation: str | None = _column(AnyText)
    fork_of: str | None = _column(AnyText)
    priority: str | None = _column(AnyText)
    task_metadata: Json | None = _column(_JSON)
    answer: str | None = _column(AnyText)
    error: str | None = _column(AnyText)
    error_kind: str | None = _column(AnyText)
    submitted_at: datetime | None = _column(_TIME)
    closed_at: datetime | None = _column(_TIME)
    artifacts: list[Json] | None = _column(_JSON)
    result: Any = _column(_JSON, nullable=True)
    fallback: bool | None
    not_done: list[str] | None = _column(_JSON)


class ApprovalRow(SQLModel, table=True):
    """Tells the task index who waits. A request fills one column, and its decision the other."""

    __tablename__ = "approvals"

    client: str = _column(AnyText, primary_key=True)
    task: str = _column(AnyText, primary_key=True)
    id: str = _column(AnyText, primary_key=True)
    description: str | None = _column(AnyText)
    decided: bool | None


class AttemptRow(SQLModel, table=True):
    """The AI log. An attempt's start fills one half of its row, and its end the other.

    Its prompt and its reply are read from its events.
    """

    __tablename__ = "ai_log"
    __table_args__ = (
        Index("ai_log_newest", "client", "id"),
        Index("ai_log_all", "id"),
        Index("ai_log_model", "model", "id"),
        *(Index(f"ai_log_{name}", name) for name in ("action", "agent", "project")),
        _where("ai_log_caller", "caller IS NOT NULL", "caller", "id"),
        _where("ai_log_no_success", IS_NO_SUCCESS, "status", "id"),
    )

    client: str = _column(AnyText, primary_key=True)
    task: str = _column(AnyText, primary_key=True)
    call: str = _column(AnyText, primary_key=True)
    attempt: int = Field(primary_key=True)
    status: str = _column(AnyText, sa_column_kwargs={"server_default": "pending"})

    id: int | None = _column(BigInteger)
    """The sequence of `llm.started`."""
    time: datetime | None = _column(_TIME)
    caller: str | None = _column(AnyText)
    agent: str | None = _column(AnyText)
    project: str | None = _column(AnyText)
    local: bool | None
    """Whether the model is on the user's own machines. None if the event doesn't tell."""
    action: str | None = _column(AnyText)
    model: str | None = _column(AnyText)
    model_id: str | None = _column(AnyText)
    tier: str | None = _column(AnyText)
    routing_reason: str | None = _column(AnyText)
    temperature: float | None
    max_output_tokens: int | None = _column(BigInteger)
    ignored: list[str] | None = _column(_JSON)

    model_version: str | None = _column(AnyText)
    prompt_tokens: int | None = _column(BigInteger)
    cached_prompt_tokens: int | None = _column(BigInteger)
    new_prompt_tokens: int | None = _column(BigInteger)
    completion_tokens: int | None = _column(BigInteger)
    total_tokens: int | None = _column(BigInteger)
    duration_ms: int | None = _column(BigInteger)
    finish_reason: str | None = _column(AnyText)
    error: str | None = _column(AnyText)
    error_kind: str | None = _column(AnyText)
    cost_usd: Decimal | None = _column(Numeric)
    cost_estimated: bool | None
    counted: bool | None
    """Whether the totals have it."""
