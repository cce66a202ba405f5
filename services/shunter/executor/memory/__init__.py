"""Lessons and preferences that outlast a task."""
