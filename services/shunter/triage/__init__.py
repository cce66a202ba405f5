"""Admits tasks from the inbox, and classifies each."""
