"""Pure rules about tool calls, approvals and forks, which several workers apply."""
