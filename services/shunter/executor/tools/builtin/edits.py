"""The tools that change a project's files. Each call makes a commit in the mirror."""

from typing import Annotated

from pydantic import Field

from shunter.config.projects import ProjectConfig
from shunter_schemas import Json, Traits

from ...project.editor import Editor
from ..base import Result
from ..function_tools import Text, Tools
from .coding import terms_of_a_change
from .files import ProjectPath

_Old = Annotated[Text, Field(description="Copied exactly from the file, without line numbers.")]
_Message = Annotated[str, Field(description="For your whole change. Give it with one edit.")]


def edit_tools(editor: Editor, table: ProjectConfig) -> Tools:
    """The goal itself reads each call's `commit_message`."""
    tools = Tools()
    traits = Traits(
        read_only=False,
        action_type="code_change",
        reversible=True,
        target=f"This allows all of the task's edits. {terms_of_a_change(table)}",
        binding=table.binding,
        approved_once="task",
    )

    async def check(arguments: Json) -> None:
        await editor.plan(arguments)

    @tools.add(traits=traits, check=check)
    async def edit_file(
        path: ProjectPath,
        old: _Old,
        new: str,
        replace_all: bool = False,
        commit_message: _Message = "",
    ) -> Result:
        """Replace one piece of a file's text. Your edits end on a new branch, which is tested."""
        return await editor.make({"path": path, "old": old, "new": new, "replace_all": replace_all})

    @tools.add(traits=traits, check=check)
    async def write_file(path: ProjectPath, text: str, commit_message: str = "") -> Result:
        """Make a new file, or replace all of one."""
        return await editor.make({"path": path, "text": text})

    @tools.add(traits=traits, check=check)
    async def delete_file(path: ProjectPath, commit_message: str = "") -> Result:
        """Delete a file."""
        return await editor.make({"path": path})

    @tools.add(traits=traits, check=check)
    async def move_file(path: ProjectPath, to: Text, commit_message: str = "") -> Result:
        """Move or rename a file."""
        return await editor.make({"path": path, "to": to})

    return tools
