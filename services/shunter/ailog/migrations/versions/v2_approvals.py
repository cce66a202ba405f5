"""Adds the tasks' pending approvals and artifacts."""

from alembic import op
from sqlalchemy import JSON, Boolean, Column, Text

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.add_column("tasks", Column("artifacts", JSON))
    op.create_table(
        "approvals",
        *(Column(name, Text, primary_key=True) for name in ("client", "task", "id")),
        Column("description", Text),
        Column("decided", Boolean),
    )
