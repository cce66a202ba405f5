"""A worker's process: its lifecycle, health routes, metrics and logs."""
