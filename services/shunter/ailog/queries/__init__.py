"""Answers queries on the task index, the AI log and the usage."""
