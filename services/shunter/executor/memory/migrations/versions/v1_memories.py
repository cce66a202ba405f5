"""The memories."""

from alembic import op
from sqlalchemy import BigInteger, Column, Computed, DateTime, Identity, Text
from sqlalchemy.dialects.postgresql import TSVECTOR

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "memories",
        Column("id", BigInteger, Identity(), primary_key=True),
        *(Column(name, Text, nullable=False) for name in ("client", "kind", "text", "task")),
        Column("project", Text),
        Column("digest", Text, nullable=False, unique=True),
        Column("time", DateTime(timezone=True), nullable=False),
        Column("words", TSVECTOR, Computed("to_tsvector('english', text)", persisted=True)),
    )
    op.create_index("memories_newest", "memories", ["client", "id"])
    op.create_index("memories_words", "memories", ["words"], postgresql_using="gin")
