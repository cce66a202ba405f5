"""Chooses a call's model."""
