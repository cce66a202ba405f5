"""The tools that read a project and a task's attachments."""

from typing import Annotated, TypeAlias

from pydantic import Field

from shunter.bus.log import Log
from shunter.stores.attachments import attached_file
from shunter_schemas import Attachment

from ...project import contents
from ...project.folder import Project, at_most
from ...project.search import MOST_MATCHES, Findings, Query, selector
from ..base import Caller, Result, ToolError
from ..function_tools import ShortText, Tools

ProjectPath: TypeAlias = Annotated[str, Field(description="Relative to the project's folder.")]
_Glob: TypeAlias = Annotated[str, Field(max_length=200, description="Such as *.py")]
Line: TypeAlias = Annotated[int, Field(ge=1)]
_Count: TypeAlias = Annotated[int, Field(ge=1, le=500)]

FILE_TOOLS = ("read_file", "list_files", "search_files", "git_log", "git_diff")

_NO_MATCHES = "No matches. Try one word, or another."
_MOST_UNREAD = 5


def file_tools(log: Log, caller: Caller, project: Project | None) -> Tools:
    tools = Tools()

    def attached(path: str, glob: str = "") -> list[Attachment]:
        """The attachments at or below the path. Without a project, the name alone will do."""
        place, wanted = path.removeprefix("./").strip("/"), selector(glob)
        return [
            each
            for each in caller.attachments
            if place in ("", ".", "attachments", each.path, each.path if project else each.name)
            and wanted(each.path)
        ]

    def names_an_attachment(path: str) -> bool:
        return bool(attached(path)) and (project is None or "attachments" in path)

    def the_project() -> Project:
        if project is None:
            raise ToolError(f"There is only {', '.join(a.path for a in caller.attachments)}.")
        return project

    async def content_of(attachment: Attachment) -> bytes:
        if (file := await attached_file(log, caller.lane, attachment)) is None:
            raise ToolError(f"{attachment.path} was deleted with its task.")
        return file.content

    @tools.add()
    async def read_file(
        path: ProjectPath, start_line: Line = 1, end_line: Line | None = None
    ) -> Result:
        """Read a file, or a range of its lines."""
        own = next((each for each in attached(path) if path.endswith(each.name)), None)
        data = await (content_of(own) if own else the_project().read(path))
        lines = start_line, end_line
        return await contents.shown(data, path, lines, caller.limit, is_source=own is None)

    @tools.add()
    async def list_files(path: ProjectPath = ".", glob: _Glob = "") -> str:
        """List what one folder holds. With a glob, list the matching files in all below it."""
        own = [] if names_an_attachment(path) else [await the_project().list_files(path, glob)]
        return "\n".join([*own, *(each.path for each in attached(path, glob))])

    @tools.add()
    async def search_files(query: ShortText, path: ProjectPath = ".", glob: _Glob = "") -> str:
        """Find the lines that contain a text or match a regex, in all files. Ignores case."""
        wanted, found = Query(query), Findings()
        for each in attached(path, glob):
            found.add(await wanted.in_file(await content_of(each), each.path, is_source=False))
        if not names_an_attachment(path):
            found.add(await the_project().search(wanted, path, glob))
        unread = at_most(found.unread, _MOST_UNREAD, "of them")
        notes = [f"[Not searched:\n{unread}]"] if unread else []
        if found.lines:
            room = caller.limit - sum(map(len, notes))
            return "\n".join([_within(at_most(found.lines, MOST_MATCHES, "matches"), room), *notes])
        if project and await project.hides_any():
            notes.append("[Files that git ignores, and secret files, are not searched.]")
        return "\n".join([_NO_MATCHES, *notes])

    if project is None:
        return tools

    @tools.add()
    async def git_log(path: ProjectPath = ".", count: _Count = 20) -> str:
        """List the latest commits."""
        return await project.git_log(path, count)

    @tools.add()
    async def git_diff(path: ProjectPath = ".", revision: str = "HEAD") -> str:
        """Show the changes since a revision (by default HEAD), or in a range such as v1..v2."""
        return await project.git_diff(path, revision)

    return tools


def _within(matches: str, limit: int) -> str:
    if len(matches) <= limit:
        return matches
    given = matches[: limit - 100].rpartition("\n")[0]
    return f"{given}\n[There are more matches. Narrow the query, the path or the glob.]"
