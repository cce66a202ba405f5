"""The tables of the ailog worker. Nobody else reads or writes them."""

from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

from sqlalchemy import JSON, BigInteger, DateTime, Index, Numeric, Text, TypeDecorator, text
from sqlmodel import Field, SQLModel

from shunter.base.text import storable
from shunter_schemas import Json

MIGRATIONS = Path(__file__).with_name("migrations")
IS_DEAD_LETTER = "type = 'message.dead'"  # Not a parameter, or the partial index goes unused.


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


class EventRow(SQLModel, table=True):
    """The archive: every lasting event, whole, with large bodies inlined."""

    __tablename__ = "events"
    __table_args__ = (Index("events_dead", "client", "seq", postgresql_where=text(IS_DEAD_LETTER)),)

    client: str = _column(AnyText, primary_key=True)
    scope: str = _column(AnyText, primary_key=True)
    seq: int = _column(BigInteger, primary_key=True)
    type: str = _column(AnyText)
    time: datetime = _column(_TIME)
    event: str = _column(Text)


class TaskRow(SQLModel, table=True):
    """The task index. Events may arrive in any order, so any column may still be empty."""

    __tablename__ = "tasks"
    __table_args__ = (Index("tasks_newest", "client", "seq"),)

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
    """The AI log. An attempt's start fills one half of its row, and its end the other."""

    __tablename__ = "ai_log"
    __table_args__ = (
        Index("ai_log_newest", "client", "id"),
        Index("ai_log_all", "id"),
        Index("ai_log_time", "time"),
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
    system_prompt: str | None = _column(AnyText)
    user_prompt: str | None = _column(AnyText)
    request: Json | None = _column(_JSON)
    temperature: float | None
    max_output_tokens: int | None = _column(BigInteger)
    ignored: list[str] | None = _column(_JSON)

    model_version: str | None = _column(AnyText)
    response: Json | None = _column(_JSON)
    content: str | None = _column(AnyText)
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
