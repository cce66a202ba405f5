"""Every filter of the lists has an index."""

from alembic import op

revision = "8"
down_revision = "7"


def upgrade() -> None:
    op.create_index("tasks_submitted", "tasks", ["client", "submitted_at"])
    for column in ("action", "agent", "project"):
        op.create_index(f"ai_log_{column}", "ai_log", [column])
