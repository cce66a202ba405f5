"""Ranks passages of text by their words, and joins rankings. It does no I/O."""
