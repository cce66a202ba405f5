"""Triggers: signed webhooks that start tasks."""
