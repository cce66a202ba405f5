"""Calls from the model endpoints. They belong to their callers: nothing is added or repaired."""
