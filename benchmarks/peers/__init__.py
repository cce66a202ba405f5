"""The reference task for other orchestrators. These modules run in an environment of their own."""
