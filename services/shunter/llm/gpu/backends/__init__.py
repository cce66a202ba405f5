"""The kinds of server whose models the queue loads and unloads."""
