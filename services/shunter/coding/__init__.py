"""The coding worker: runs an agent on a clone, verifies its change, and fails over."""
