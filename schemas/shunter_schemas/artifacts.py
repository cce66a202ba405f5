"""Artifacts: the things that a goal's tools have changed or found."""

from collections.abc import Iterable
from typing import Literal

from .base import Model


class Artifact(Model):
    """One thing that a person may want to open."""

    kind: Literal["file", "ticket", "link", "document", "finding", "branch", "diff", "verification"]
    name: str
    """A path, a ticket's key, a URL, a document's title, what was found, or a branch's name."""
    title: str | None = None
    url: str | None = None
    """For a branch: where git can fetch it."""
    text: str | None = None
    """A branch's diff, or the output of its `verify` command."""
    changed: bool = False
    """Whether the task changed it, or only read it."""
    tool: str


def branches_among(artifacts: Iterable[Artifact]) -> tuple[str, ...]:
    """Those that coding jobs have made. One that was only pushed may be another task's."""
    return tuple(each.name for each in artifacts if each.kind == "branch" and each.url)


def merged(artifacts: Iterable[Artifact]) -> tuple[Artifact, ...]:
    """Each thing once, with all that is known of it."""
    known: dict[tuple[str, str], Artifact] = {}
    for artifact in artifacts:
        key = (artifact.kind, (artifact.kind == "document" and artifact.url) or artifact.name)
        earlier = known.get(key, artifact)
        news = {field: value for field, value in artifact if value}
        if earlier.changed and not artifact.changed:
            del news["tool"]
        known[key] = earlier.model_copy(update=news)
    return tuple(known.values())
