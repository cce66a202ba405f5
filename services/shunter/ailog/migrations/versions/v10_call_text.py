"""Retention finds the calls that still have their text."""

import sqlalchemy as sa
from alembic import op

revision = "10"
down_revision = "9"


def upgrade() -> None:
    has_text = sa.text("outside AND octet_length(events) > 0")
    op.create_index("archive_with_text", "archive", ["time"], postgresql_where=has_text)
