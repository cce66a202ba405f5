"""A project's read tools, called as functions that give the result's text."""

from shunter.executor.project.folder import Project
from shunter.executor.tools.base import Caller
from shunter.executor.tools.builtin.files import file_tools

from .world import PLAN


class FileTools:
    def __init__(self, folder, readable=(), limit=12_000):
        project, caller = Project("app", folder, readable), Caller(PLAN, "app", folder, limit=limit)
        self.root, self.overview = project.root, lambda: project.overview(limit)
        self._tools = {tool.name: tool for tool in file_tools(None, caller, project)}

    def __getattr__(self, name):
        async def call(*values, **arguments):
            tool = self._tools[name]
            named = dict(zip(tool.spec.parameters["properties"], values, strict=False))
            return (await tool.run(named | arguments)).text

        return call


def numbered(text):
    """A text of several lines, as `read_file` gives it."""
    return "\n".join(f"{number}\t{line}" for number, line in enumerate(text.splitlines(), 1))
