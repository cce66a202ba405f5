"""Records the key of each paid attempt, as a key may have a budget."""

from alembic import op
from sqlalchemy import Column, Text

revision = "4"
down_revision = "3"


def upgrade() -> None:
    op.add_column("ledger", Column("key", Text))
