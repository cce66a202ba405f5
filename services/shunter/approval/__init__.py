"""Judges what agents want to do, and holds the questions that people must answer."""
