"""Reads, searches and edits the files of a project."""
