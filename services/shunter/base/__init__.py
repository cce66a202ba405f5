"""Utilities that know nothing of NATS, models or the config."""
