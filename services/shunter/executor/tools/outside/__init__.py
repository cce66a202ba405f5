"""Tools that other programs provide: MCP servers, and plain HTTP APIs."""
