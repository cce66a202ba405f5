"""The config file, the run-time settings, and what follows from them."""
