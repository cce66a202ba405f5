"""Makes a model call: its gates, its attempts and its retries."""
