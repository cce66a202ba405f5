"""A task lists what was not done."""

from alembic import op
from sqlalchemy import JSON, Column

revision = "5"
down_revision = "4"


def upgrade() -> None:
    op.add_column("tasks", Column("not_done", JSON))
