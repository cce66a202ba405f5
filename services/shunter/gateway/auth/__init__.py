"""Authentication and authorisation: tokens, sessions and rights."""
