"""What all workers know of a tool call: its name, its arguments, and what it leaves undone."""
