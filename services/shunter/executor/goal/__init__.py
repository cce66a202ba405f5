"""The parts of a goal's state and decisions. Nothing here does any I/O."""
