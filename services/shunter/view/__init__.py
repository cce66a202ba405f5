"""Folds a task's events into what people are shown, on the pages and in the terminal."""
