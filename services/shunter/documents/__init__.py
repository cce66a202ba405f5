"""Reads documents and photos as people see them, in a process with limits."""
