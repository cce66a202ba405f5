"""The AI log says whose call each one was, and can be read for all clients at once."""

from alembic import op
from sqlalchemy import JSON, Boolean, Column, Text

revision = "6"
down_revision = "5"


def upgrade() -> None:
    for name in ("caller", "agent", "project"):
        op.add_column("ai_log", Column(name, Text))
    op.add_column("ai_log", Column("local", Boolean))
    op.add_column("ai_log", Column("ignored", JSON))
    op.create_index("ai_log_all", "ai_log", ["id"])
    op.create_index("ai_log_time", "ai_log", ["time"])
