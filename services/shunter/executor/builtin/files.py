"""The tools that read a project."""

from typing import Annotated, TypeAlias

from pydantic import Field

from ..function_tools import Text, Tools
from ..project import Project

_Path: TypeAlias = Annotated[str, Field(description="Relative to the project's folder.")]
_Line: TypeAlias = Annotated[int, Field(ge=1)]
_Count: TypeAlias = Annotated[int, Field(ge=1, le=500)]


def file_tools(project: Project) -> Tools:
    tools = Tools()

    @tools.add()
    async def read_file(path: _Path, start_line: _Line = 1) -> str:
        """Read a text file of the project."""
        return await project.read_file(path, start_line)

    @tools.add()
    async def list_files(path: _Path = ".") -> str:
        """List the files and folders in one folder of the project."""
        return await project.list_files(path)

    @tools.add()
    async def search_files(query: Text) -> str:
        """Find the lines that contain a text, in all files of the project. Ignores case."""
        return await project.search_files(query)

    @tools.add()
    async def git_log(path: _Path = ".", count: _Count = 20) -> str:
        """List the latest commits."""
        return await project.git_log(path, count)

    @tools.add()
    async def git_diff(path: _Path = ".", revision: str = "HEAD") -> str:
        """Show the changes since a revision (by default HEAD), or in a range such as v1..v2."""
        return await project.git_diff(path, revision)

    return tools
