"""The quality and the speed of search."""
