"""Saves what a llama.cpp server has read of a conversation, and restores it after a swap."""
