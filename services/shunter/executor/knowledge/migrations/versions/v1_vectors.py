"""The vectors of passages."""

from alembic import op

revision = "1"
down_revision = None


def upgrade() -> None:
    op.execute("CREATE EXTENSION IF NOT EXISTS vector")
    op.execute(
        """
        CREATE TABLE knowledge_vectors (
            collection bigint NOT NULL,
            key uuid NOT NULL,
            vector halfvec NOT NULL,
            PRIMARY KEY (collection, key)
        )
        """
    )
    op.execute(
        """
        CREATE TABLE knowledge_signs (
            collection bigint NOT NULL,
            key uuid NOT NULL,
            signs varbit NOT NULL,
            PRIMARY KEY (collection, key),
            FOREIGN KEY (collection, key) REFERENCES knowledge_vectors ON DELETE CASCADE
        )
        """
    )
