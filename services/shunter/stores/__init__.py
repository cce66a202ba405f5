"""State outside the event log: KV records, PostgreSQL, Redis and git mirrors."""
