"""Takes what is old or deleted out of the log and the archive."""
