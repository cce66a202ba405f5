"""All of git: the user's checkout, the mirror of a project, and the clones that steps work in."""
