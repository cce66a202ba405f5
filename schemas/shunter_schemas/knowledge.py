"""The sources of knowledge that goals can search."""

from .base import Model


class KnowledgeView(Model):
    """A source of knowledge, and how far it has been indexed."""

    name: str
    description: str
    files: int
    """Those that have text, and can be searched by their words."""
    passages: int
    files_to_read: int
    passages_to_embed: int | None
    """None if no `embedding_model` is set."""
    problems: tuple[str, ...]
    """What keeps it from being read, fetched or embedded."""
    unread_files: int
    """How many files can't be read, or not in full."""
    unread: tuple[str, ...]
    """A sentence for each of the first 20 of those."""
