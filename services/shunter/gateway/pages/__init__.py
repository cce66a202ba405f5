"""The web pages. The gateway renders them, and a little JavaScript keeps them current."""
