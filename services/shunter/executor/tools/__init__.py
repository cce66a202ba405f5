"""The tools that a goal may call, and the effects that run them."""
