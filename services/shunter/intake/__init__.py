"""Turns submissions into tasks, and starts each conversation's turns in order."""
