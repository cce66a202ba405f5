"""Shunter's own tools."""
