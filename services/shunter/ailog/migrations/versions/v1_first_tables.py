"""The event archive, the task index and the AI log."""

from typing import Any

from alembic import op
from sqlalchemy import JSON, BigInteger, Boolean, Column, DateTime, Float, Integer, Numeric, Text

revision = "1"
down_revision = None


def _columns(type: Any, names: str, **options: Any) -> list[Column[Any]]:
    return [Column(name, type, **options) for name in names.split()]


def upgrade() -> None:
    time = DateTime(timezone=True)
    op.create_table(
        "events",
        *_columns(Text, "client scope", primary_key=True),
        Column("seq", BigInteger, primary_key=True),
        *_columns(Text, "type event", nullable=False),
        Column("time", time, nullable=False),
    )
    op.create_table(
        "tasks",
        *_columns(Text, "client id", primary_key=True),
        *_columns(BigInteger, "seq state_seq"),
        *_columns(Text, "state text project conversation priority answer error error_kind"),
        *_columns(time, "submitted_at closed_at"),
        Column("task_metadata", JSON),
    )
    op.create_index("tasks_newest", "tasks", ["client", "seq"])
    op.create_table(
        "ai_log",
        *_columns(Text, "client task call", primary_key=True),
        Column("attempt", Integer, primary_key=True),
        Column("status", Text, nullable=False, server_default="pending"),
        Column("id", BigInteger),
        Column("time", time),
        *_columns(Text, "action model model_id model_version system_prompt user_prompt"),
        *_columns(Text, "tier routing_reason content finish_reason error error_kind"),
        *_columns(JSON, "request response"),
        *_columns(BigInteger, "max_output_tokens duration_ms"),
        *_columns(BigInteger, "prompt_tokens completion_tokens total_tokens"),
        Column("temperature", Float),
        Column("cost_usd", Numeric),
        Column("cost_estimated", Boolean),
    )
    op.create_index("ai_log_newest", "ai_log", ["client", "id"])
