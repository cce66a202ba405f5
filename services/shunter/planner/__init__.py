"""Owns each task: its goals and their graph, the final answer, the one closing event."""
