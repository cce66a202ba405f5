"""The tools that change a project's files. Each call makes a commit in the mirror."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Annotated, NamedTuple

from pydantic import Field

from shunter.config.projects import ProjectConfig
from shunter.repository import snapshots
from shunter.repository.edits import Edit
from shunter.repository.mirror import Mirror
from shunter_schemas import Edits, Json, Traits

from ...project import syntax
from ...project.editing import TextFile
from ...project.folder import Project
from ..base import Caller, Result, ToolError
from ..function_tools import Text, Tools
from .coding import terms_of_a_change
from .files import ProjectPath

_Old = Annotated[Text, Field(description="Copied exactly from the file.")]


class _Change(NamedTuple):
    base: str
    edit: Edit
    told: str
    """What the model hears once it is made."""


def edit_tools(
    caller: Caller, table: ProjectConfig, mirror: Mirror, unedited: Callable[[], Awaitable[Project]]
) -> Tools:
    """`unedited` gives the project without the goal's edits, which says what is withheld."""
    tools = Tools()
    traits = Traits(
        read_only=False,
        action_type="code_change",
        reversible=True,
        target=f"This allows all of the task's edits. {terms_of_a_change(table)}",
        binding=table.binding,
        approved_once="task",
    )

    async def written(arguments: Json) -> _Change:
        path, project = arguments["path"], await unedited()
        name = await project.editable(path)
        base = await mirror.start_of(caller.lane, caller.branches)
        before = await mirror.file_at(base, name)
        if before is None and "old" in arguments:
            raise ToolError(
                f"{await why_missing(project, path, name)} write_file makes a new file."
            )
        data, told = await asyncio.to_thread(_new_content, name, before, arguments)
        return _Change(base, Edit(name, data), told)

    async def removed(arguments: Json) -> _Change:
        """The file is deleted, or moved if the arguments say where to."""
        path, project = arguments["path"], await unedited()
        name = await project.editable(path)
        if project.is_link(path):
            raise ToolError(f"{path!r} is a link, which can't be deleted or moved.")
        base = await mirror.start_of(caller.lane, caller.branches)
        if not await mirror.has_file(base, name):
            raise ToolError(await why_missing(project, path, name))
        if "to" not in arguments:
            return _Change(base, Edit(name), f"{name} is deleted.")
        target = await project.editable(arguments["to"])
        if await mirror.has_file(base, target):
            raise ToolError(f"{target!r} exists already. Delete it first, or choose another name.")
        return _Change(base, Edit(name, moved_to=target), f"{name} is moved to {target}.")

    async def why_missing(project: Project, path: str, name: str) -> str:
        if table.path and name in await snapshots.too_large(table.path):
            return f"{path!r} is too large to edit, unless the user adds it to git."
        if project.locate(path).is_file():
            return f"{path!r} does not exist among the files that you can change."
        return await project.no_file(path)

    async def check_writing(arguments: Json) -> None:
        await written(arguments)

    async def check_removing(arguments: Json) -> None:
        await removed(arguments)

    async def commit(change: _Change) -> Result:
        made = await mirror.edit(caller.lane, change.base, change.edit)
        return Result(text=change.told, edits=Edits(base=change.base, commit=made))

    @tools.add(traits=traits, check=check_writing)
    async def edit_file(
        path: ProjectPath, old: _Old, new: str, replace_all: bool = False
    ) -> Result:
        """Replace one piece of a file's text. Your edits end on a new branch, which is tested."""
        arguments = {"path": path, "old": old, "new": new, "replace_all": replace_all}
        return await commit(await written(arguments))

    @tools.add(traits=traits, check=check_writing)
    async def write_file(path: ProjectPath, text: str) -> Result:
        """Make a new file, or replace all of one."""
        return await commit(await written({"path": path, "text": text}))

    @tools.add(traits=traits, check=check_removing)
    async def delete_file(path: ProjectPath) -> Result:
        """Delete a file."""
        return await commit(await removed({"path": path}))

    @tools.add(traits=traits, check=check_removing)
    async def move_file(path: ProjectPath, to: Text) -> Result:
        """Move or rename a file."""
        return await commit(await removed({"path": path, "to": to}))

    return tools


def _new_content(name: str, before: bytes | None, arguments: Json) -> tuple[bytes, str]:
    """The file after `edit_file` or `write_file`, and what the model is told of it."""
    file, told = TextFile.of(name, before) if before else TextFile(name), f"{name} is changed."
    if "old" not in arguments:
        after = file.rewritten(arguments["text"])
    elif arguments.get("replace_all"):
        after, count = file.replaced_everywhere(arguments["old"], arguments["new"])
        told = f"{name} is changed in {count} places."
    else:
        after = file.replaced(arguments["old"], arguments["new"])
        told += f" {file.hunk(after)}"
    if error := syntax.new_error(name, before, after):
        told += f"\nIt now has a syntax error: {error}."
    return after, told
