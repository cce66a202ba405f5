"""Records the day of each paid attempt. Earlier rows have only their month."""

from alembic import op
from sqlalchemy import Column, Date

revision = "3"
down_revision = "2"


def upgrade() -> None:
    op.add_column("ledger", Column("day", Date))
