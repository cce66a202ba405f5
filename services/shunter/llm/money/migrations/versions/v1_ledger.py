"""The ledger."""

from alembic import op
from sqlalchemy import Boolean, Column, Integer, Numeric, Text, text

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "ledger",
        *(Column(name, Text, primary_key=True) for name in ("client", "task", "call")),
        Column("attempt", Integer, primary_key=True),
        *(Column(name, Text, nullable=False) for name in ("month", "model", "agent")),
        Column("project", Text),
        Column("usd", Numeric, nullable=False),
        *(Column(name, Boolean, nullable=False) for name in ("settled", "estimated")),
    )
    op.create_index("ledger_month", "ledger", ["client", "month"])
    op.create_index("ledger_open", "ledger", ["client"], postgresql_where=text("NOT settled"))
