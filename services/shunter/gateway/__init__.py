"""Turns HTTP into events and queries, and events into SSE."""
