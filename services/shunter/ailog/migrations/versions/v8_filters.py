"""Every filter of the lists has an index."""

from contextlib import suppress

from alembic import op
from sqlalchemy.exc import DBAPIError

revision = "8"
down_revision = "7"

# Without these, PostgreSQL takes every word for a rare one, and sorts all the tasks that have it.
_STATISTICS = """
    CREATE STATISTICS tasks_searched ON (
        (id || ' ' || coalesce(text, '') || ' ' || coalesce(answer, '') || ' '
            || coalesce(error, ''))) FROM tasks
"""


def upgrade() -> None:
    with suppress(DBAPIError), op.get_bind().begin_nested():  # It needs PostgreSQL 14.
        op.execute(_STATISTICS)
        op.execute("ANALYZE tasks")
    op.create_index("tasks_submitted", "tasks", ["client", "submitted_at"])
    for column in ("action", "agent", "project"):
        op.create_index(f"ai_log_{column}", "ai_log", [column])
