"""A follower gets from the archive what it has missed in the log."""

import sqlalchemy as sa
from alembic import op

revision = "9"
down_revision = "8"


def upgrade() -> None:
    op.create_table(
        "missed_scopes",
        sa.Column("client", sa.Text, primary_key=True),
        sa.Column("scope", sa.Text, primary_key=True),
        sa.Column("first_seq", sa.BigInteger, nullable=False),
    )
    op.create_index("missed_scopes_oldest", "missed_scopes", ["client", "first_seq"])
