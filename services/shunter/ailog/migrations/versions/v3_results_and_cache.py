"""A task's structured result, and how much of each prompt came from the server's cache."""

from alembic import op
from sqlalchemy import JSON, BigInteger, Boolean, Column

revision = "3"
down_revision = "2"


def upgrade() -> None:
    op.add_column("tasks", Column("result", JSON))
    op.add_column("tasks", Column("fallback", Boolean))
    op.add_column("ai_log", Column("cached_prompt_tokens", BigInteger))
    op.add_column("ai_log", Column("new_prompt_tokens", BigInteger))
