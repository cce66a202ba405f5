"""Writes ended scopes and the rows of the indexes to PostgreSQL."""
