"""The agent in other programs' protocols: NATS requests, chat models, MCP, AG-UI and A2A."""
