"""The tools that read a project."""

from ..project import Project
from ..tools import Tool, builtin

_PATH = {"type": "string", "description": "Relative to the project's folder."}


def file_tools(project: Project) -> list[Tool]:
    return [
        builtin(
            project.read_file,
            "Read a text file of the project.",
            required={"path": _PATH},
            optional={"start_line": {"type": "integer", "minimum": 1}},
        ),
        builtin(
            project.list_files,
            "List the files and folders in one folder of the project.",
            optional={"path": _PATH},
        ),
        builtin(
            project.search_files,
            "Find the lines that contain a text, in all files of the project. Ignores case.",
            required={"query": {"type": "string", "minLength": 1}},
        ),
        builtin(
            project.git_log,
            "List the latest commits.",
            optional={"path": _PATH, "count": {"type": "integer", "minimum": 1, "maximum": 500}},
        ),
        builtin(
            project.git_diff,
            "Show the changes since a revision (by default HEAD), or in a range such as v1..v2.",
            optional={"path": _PATH, "revision": {"type": "string"}},
        ),
    ]
