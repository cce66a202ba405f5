"""NATS: the connection, the event log, KV buckets, leases, timers and queries."""
