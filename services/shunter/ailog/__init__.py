"""Writes the AI log, the event archive and the task index, and answers queries on them."""
