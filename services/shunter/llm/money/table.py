"""The ledger's table: a row for each paid attempt. Only the llm worker reads or writes it."""

from pathlib import Path

from sqlalchemy import (
    Boolean,
    Column,
    Date,
    Index,
    Integer,
    MetaData,
    Numeric,
    Table,
    Text,
    false,
    text,
)

MIGRATIONS = Path(__file__).with_name("migrations")

LEDGER = Table(
    "ledger",
    MetaData(),
    Column("client", Text, primary_key=True),
    Column("task", Text, primary_key=True),
    Column("call", Text, primary_key=True),
    Column("attempt", Integer, primary_key=True),
    Column("month", Text, nullable=False),
    Column("model", Text, nullable=False),
    Column("agent", Text, nullable=False),
    Column("project", Text),
    # The worst case until the row is settled, and then the cost.
    Column("usd", Numeric, nullable=False),
    Column("settled", Boolean, nullable=False),
    Column("estimated", Boolean, nullable=False),
    # A person allowed it, so it doesn't count against the monthly budget.
    Column("allowed", Boolean, nullable=False, server_default=false()),
    Column("day", Date),
    Column("key", Text),
    Index("ledger_month", "client", "month"),
    Index("ledger_open", "client", postgresql_where=text("NOT settled")),
)
