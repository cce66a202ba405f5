"""Works out what a call of an edit tool would do, and makes it a commit in the mirror."""

import asyncio
import difflib
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import NamedTuple

from shunter.base.text import sanitise, shared_start
from shunter.config.projects import ProjectConfig
from shunter.repository import snapshots
from shunter.repository.edits import Edit
from shunter.repository.git import GitError
from shunter.repository.mirror import Mirror
from shunter_schemas import Edits, Json, Preview, ToolCall
from shunter_schemas.tools import RUN_COMMAND

from ..tools.base import Caller, Result, ToolError
from . import syntax
from .contents import text_in, without_line_numbers
from .editing import TextFile
from .folder import Project

_MOST_COMPARED_LINES = 3000
"""A least diff takes quadratic time, so of a longer file only the same ends are left out."""
_LONGEST_DIFF = 50_000


class Change(NamedTuple):
    base: str
    edit: Edit
    told: str
    """What the model hears once it is made."""


class Editor:
    """Makes edits. A method takes the arguments of any edit tool, and tells the tool by them."""

    def __init__(
        self,
        caller: Caller,
        table: ProjectConfig,
        mirror: Mirror,
        unedited: Callable[[], Awaitable[Project]],
    ) -> None:
        """`unedited` gives the project without the goal's edits, which says what is withheld."""
        self._caller = caller
        self._table = table
        self._mirror = mirror
        self._unedited = unedited

    async def make(self, arguments: Json) -> Result:
        change = await self.plan(arguments)
        made = await self._mirror.edit(self._caller.lane, change.base, change.edit)
        return Result(text=change.told, edits=Edits(base=change.base, commit=made))

    async def plan(self, arguments: Json, earlier: Mapping[str, bytes | None] = {}) -> Change:
        """`earlier` has the files as edits that are not made yet would leave them."""
        path, project = arguments["path"], await self._unedited()
        name = await project.editable(path)
        base = await self._mirror.start_of(self._caller.lane, self._caller.branches)

        async def exists(name: str) -> bool:
            if name in earlier:
                return earlier[name] is not None
            return await self._mirror.has_file(base, name)

        if "old" in arguments or "text" in arguments:
            before = await self._content(base, name, earlier)
            if before is None and "old" in arguments:
                missing = await self._why_missing(project, path, name)
                raise ToolError(f"{missing} write_file makes a new file.")
            data, told = await asyncio.to_thread(_new_content, name, before, arguments)
            return Change(base, Edit(name, data), told)
        if project.is_link(path):
            raise ToolError(f"{path!r} is a link, which can't be deleted or moved.")
        if not await exists(name):
            raise ToolError(await self._why_missing(project, path, name))
        if "to" not in arguments:
            return Change(base, Edit(name), f"{name} is deleted.")
        if await exists(target := await project.editable(arguments["to"])):
            raise ToolError(f"{target!r} exists already. Delete it first, or choose another name.")
        return Change(base, Edit(name, moved_to=target), f"{name} is moved to {target}.")

    async def preview(self, calls: Sequence[ToolCall]) -> Preview:
        """What these calls would do, one after another. Nothing is changed."""
        files: dict[str, bytes | None] = {}
        parts, unshown = [], []
        for call in calls:
            if call.name == RUN_COMMAND:
                parts.append(f"Whatever this command changes: {call.arguments['command']}")
                continue
            try:
                base, edit, told = await self.plan(call.arguments, files)
                before = await self._content(base, edit.name, files)
            except (ToolError, GitError) as error:
                parts.append(f"{call.name} of {call.arguments['path']} can't be shown: {error}")
                unshown.append(call.arguments["path"])
                continue
            files[edit.name] = edit.data
            if edit.moved_to:
                files[edit.moved_to] = before
                parts.append(told)
            else:
                parts.append(await asyncio.to_thread(_diff, edit.name, before, edit.data))
        names = dict.fromkeys(map(sanitise, [*files, *unshown]))
        return Preview(files=tuple(names), diff=sanitise("\n".join(parts)))

    async def _content(
        self, base: str, name: str, earlier: Mapping[str, bytes | None]
    ) -> bytes | None:
        return earlier[name] if name in earlier else await self._mirror.file_at(base, name)

    async def _why_missing(self, project: Project, path: str, name: str) -> str:
        if self._table.path and name in await snapshots.too_large(self._table.path):
            return f"{path!r} is too large to edit, unless the user adds it to git."
        if project.locate(path).is_file():
            return f"{path!r} does not exist among the files that you can change."
        return await project.no_file(path)


def _new_content(name: str, before: bytes | None, arguments: Json) -> tuple[bytes, str]:
    """The file after `edit_file` or `write_file`, and what the model is told of it."""
    file, told = TextFile.of(name, before) if before else TextFile(name), f"{name} is changed."
    if "old" not in arguments:
        after = file.rewritten(arguments["text"])
    else:
        old, new = arguments["old"], arguments["new"]
        if old not in file.text and without_line_numbers(old) != old:
            old, new = without_line_numbers(old), without_line_numbers(new)
        if arguments.get("replace_all"):
            after, count = file.replaced_everywhere(old, new)
            told = f"{name} is changed in {count} places."
        else:
            after = file.replaced(old, new)
            told += f" {file.hunk(after)}"
    if error := syntax.new_error(name, before, after):
        told += f"\nIt now has a syntax error: {error}."
    return after, told


def _diff(name: str, before: bytes | None, after: bytes | None) -> str:
    head = f"--- {'/dev/null' if before is None else name}\n"
    head += f"+++ {'/dev/null' if after is None else name}"
    try:
        old, new = (text_in(data or b"", name).text.splitlines() for data in (before, after))
    except ToolError:
        return f"{head}\nIt is no text."
    if max(len(old), len(new)) > _MOST_COMPARED_LINES:
        start = shared_start(old, new)
        end = shared_start(old[start:][::-1], new[start:][::-1])
        lines = [f"-{line}" for line in old[start : len(old) - end]]
        lines += (f"+{line}" for line in new[start : len(new) - end])
    else:
        lines = list(difflib.unified_diff(old, new, lineterm=""))[2:]
    if len(text := "\n".join([head, *lines])) <= _LONGEST_DIFF:
        return text
    counts = [sum(line.startswith(sign) for line in lines) for sign in "-+"]
    return f"{text[:_LONGEST_DIFF]}\n[Cut off. In all, {counts[0]} lines go and {counts[1]} come.]"
