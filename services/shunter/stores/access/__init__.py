"""Clients, API keys and added projects, which share one KV bucket."""
