"""The model endpoints: other programs' calls share the queue, the budget and the log."""
