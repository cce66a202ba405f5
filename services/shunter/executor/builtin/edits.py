"""The tools that change a project's files. Each call makes a commit in the mirror."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Annotated, NamedTuple

from pydantic import Field

from shunter.config.projects import ProjectConfig
from shunter.stores.mirror import Mirror
from shunter_schemas import Edits, Json, Traits

from ..editing import TextFile
from ..function_tools import Text, Tools
from ..project import Project
from ..tools import Caller, Result, ToolError
from .coding import terms_of_a_change
from .files import ProjectPath

_Old = Annotated[Text, Field(description="Copied exactly from the file.")]


class _Change(NamedTuple):
    base: str
    name: str
    data: bytes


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

    async def change(arguments: Json) -> _Change:
        path, project = arguments["path"], await unedited()
        name = await project.editable(path)
        base = await mirror.start_of(caller.lane, caller.branches)
        data = await mirror.file_at(base, name)
        if data is None and "old" in arguments:
            raise ToolError(f"{await project.no_file(path)} write_file makes a new file.")

        def changed() -> bytes:
            file = TextFile.of(name, data) if data else TextFile(name)
            if "old" in arguments:
                return file.replaced(arguments["old"], arguments["new"])
            return file.rewritten(arguments["text"])

        return _Change(base, name, await asyncio.to_thread(changed))

    async def check(arguments: Json) -> None:
        await change(arguments)

    async def commit(**arguments: str) -> Result:
        base, name, data = await change(arguments)
        edits = Edits(base=base, commit=await mirror.edit(caller.lane, base, name, data))
        return Result(text=f"{name} is changed.", edits=edits)

    @tools.add(traits=traits, check=check)
    async def edit_file(path: ProjectPath, old: _Old, new: str) -> Result:
        """Replace one piece of a file's text. Your edits end on a new branch, which is tested."""
        return await commit(path=path, old=old, new=new)

    @tools.add(traits=traits, check=check)
    async def write_file(path: ProjectPath, text: str) -> Result:
        """Make a new file, or replace all of one."""
        return await commit(path=path, text=text)

    return tools
