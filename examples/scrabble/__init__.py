"""A Scrabble opponent: a conversation, and an MCP server that knows the rules."""
