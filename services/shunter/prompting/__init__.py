"""Prompts, roles, named actions, and the messages that a model is sent."""
