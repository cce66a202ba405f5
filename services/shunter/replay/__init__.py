"""Reads a task back from its events: as a timeline, or against decisions and expectations."""
