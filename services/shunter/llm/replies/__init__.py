"""Assembles a model's reply, and checks it."""
