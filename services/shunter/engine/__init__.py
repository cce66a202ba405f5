"""Runs lanes: consumes messages, makes decisions, and runs effects."""
