"""Dead letters are listed from the archive."""

from alembic import op
from sqlalchemy import text

revision = "4"
down_revision = "3"


def upgrade() -> None:
    only = text("type = 'message.dead'")
    op.create_index("events_dead", "events", ["client", "seq"], postgresql_where=only)
