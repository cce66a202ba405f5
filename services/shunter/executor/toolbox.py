"""The tools that a goal gets."""

from collections.abc import Awaitable, Callable, Mapping

from shunter.runtime.config import ProjectConfig
from shunter_schemas import Json, ToolSpec

from .git import is_repository
from .project import Project
from .tools import Tool, ToolError

_PATH = {"type": "string", "description": "Relative to the project's folder."}


class Toolbox:
    def __init__(self, projects: Mapping[str, ProjectConfig]) -> None:
        self._projects = projects

    def project(self, client: str, name: str | None) -> Project:
        config = self._projects.get(name or "")
        if name is None or config is None or client not in config.clients:
            raise ToolError(f'This executor has no project "{name}" for client "{client}".')
        return Project(name, config.path)

    def tools(self, project: Project) -> dict[str, Tool]:
        return {tool.spec.name: tool for tool in _project_tools(project)}

    async def offered(self, project: Project) -> tuple[ToolSpec, ...]:
        """The tools worth telling a model of."""
        has_git = await is_repository(project.root)
        tools = self.tools(project).items()
        return tuple(tool.spec for name, tool in tools if has_git or not name.startswith("git_"))


def _project_tools(project: Project) -> list[Tool]:
    return [
        _read_only(
            project.read_file,
            "Read a text file of the project.",
            required={"path": _PATH},
            optional={"start_line": {"type": "integer", "minimum": 1}},
        ),
        _read_only(
            project.list_files,
            "List the files and folders in one folder of the project.",
            optional={"path": _PATH},
        ),
        _read_only(
            project.search_files,
            "Find the lines that contain a text, in all files of the project. Ignores case.",
            required={"query": {"type": "string", "minLength": 1}},
        ),
        _read_only(
            project.git_log,
            "List the latest commits.",
            optional={"path": _PATH, "count": {"type": "integer", "minimum": 1, "maximum": 500}},
        ),
        _read_only(
            project.git_diff,
            "Show the changes since a revision (by default HEAD), or in a range such as v1..v2.",
            optional={"path": _PATH, "revision": {"type": "string"}},
        ),
    ]


def _read_only(
    run: Callable[..., Awaitable[str]],
    description: str,
    required: Json | None = None,
    optional: Json | None = None,
) -> Tool:
    parameters = {
        "type": "object",
        "properties": (required or {}) | (optional or {}),
        "required": list(required or {}),
        "additionalProperties": False,
    }
    spec = ToolSpec(name=run.__name__, description=description, parameters=parameters)
    return Tool(spec, run, idempotent=True)
