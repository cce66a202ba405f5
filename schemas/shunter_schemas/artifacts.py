"""Artifacts: the things that a goal's tools have changed or found."""

from collections.abc import Iterable
from typing import Literal

from .base import Model, sparse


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
    commit: str | None = sparse(None)
    """For a branch, its diff and its verification: the commit that the task left it at."""

    @property
    def version(self) -> str:
        """`NAME@COMMIT`, which stays the same when a later change moves the branch."""
        return f"{self.name}@{self.commit}" if self.commit else self.name


def branch_name(version: str) -> str:
    return version.partition("@")[0]


def branches_among(artifacts: Iterable[Artifact]) -> tuple[str, ...]:
    """The versions that coding jobs have made. One that was only pushed may be another task's."""
    return tuple(each.version for each in artifacts if each.kind == "branch" and each.url)


def merged(artifacts: Iterable[Artifact]) -> tuple[Artifact, ...]:
    """Each thing once, with all that is known of it."""
    known: dict[tuple[str, str], Artifact] = {}
    for artifact in artifacts:
        key = (artifact.kind, _identity(artifact))
        earlier = known.get(key, artifact)
        news = {field: value for field, value in artifact if value}
        if earlier.changed and not artifact.changed:
            del news["tool"]
        known[key] = earlier.model_copy(update=news)
    return tuple(known.values())


def _identity(artifact: Artifact) -> str:
    """A branch is one thing however often it moves, but each of its commits has a diff."""
    if artifact.kind == "document" and artifact.url:
        return artifact.url
    return artifact.name if artifact.kind == "branch" else artifact.version
