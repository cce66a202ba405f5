"""Admits tasks from the inbox and from schedules, and classifies each."""
