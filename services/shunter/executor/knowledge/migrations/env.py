"""Alembic's entry point. `Database` hands it a connection that holds the migration lock."""

from alembic import context

context.configure(
    connection=context.config.attributes["connection"], version_table="knowledge_version"
)
with context.begin_transaction():
    context.run_migrations()
