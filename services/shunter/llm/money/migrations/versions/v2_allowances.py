"""Marks what a task has spent under an allowance."""

from alembic import op
from sqlalchemy import Boolean, Column, false

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.add_column("ledger", Column("allowed", Boolean, nullable=False, server_default=false()))
