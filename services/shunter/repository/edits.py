"""Makes the commit for one edit of a task's own."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from shunter.base.digests import digest

from . import commits
from .filters import Filters
from .git import GitError


@dataclass(frozen=True)
class Edit:
    name: str
    data: bytes | None = None
    """The file's new content. Without one, the file is deleted or moved."""
    moved_to: str | None = None

    @property
    def digest(self) -> str:
        content = None if self.data is None else hashlib.sha256(self.data).hexdigest()
        return digest(self.name, content, self.moved_to)


async def commit(mirror: Path, filters: Filters, parent: str, edit: Edit, author: str) -> str:
    old = (await commits.entries(mirror, parent, edit.name)).get(edit.name)
    drivers = await filters.drivers(mirror, parent, [edit.name, edit.moved_to or edit.name])
    changes: dict[str, commits.Entry | None] = {edit.name: None}
    if edit.data is not None:
        new_mode = commits.PROGRAM if edit.data.startswith(b"#!/") else commits.PLAIN_FILE
        blob = await filters.write_blob(mirror, edit.name, drivers.get(edit.name), edit.data)
        changes[edit.name] = commits.Entry(old.mode if old else new_mode, blob)
    elif edit.moved_to:
        if drivers.get(edit.name) != drivers.get(edit.moved_to):
            raise GitError(f"{edit.name!r} and {edit.moved_to!r} have different git filters.")
        changes[edit.moved_to] = old
    tree = await commits.tree_with(mirror, parent, changes)
    if displaced := set(await commits.changed_between(mirror, parent, tree)) - set(changes):
        raise GitError(f"{min(displaced)!r} is in the way, as a path is a file or a folder.")
    return await commits.commit(
        mirror, tree, [parent], f"Edit {edit.name}", commits.signed_by(author)
    )
