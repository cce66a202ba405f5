"""Outside tools for the world in memory. The real servers are in the integration tests."""

from shunter.executor.tools.base import Result, Tool
from shunter.executor.tools.outside.artifacts import with_artifacts
from shunter_schemas import ToolSpec, Traits

TEXT = {"type": "string"}
WRITES = Traits(read_only=False, destructive=False)


TEXT = {"type": "string", "minLength": 1}


def spec(name, description, required=None, optional=None):
    parameters = {
        "type": "object",
        "properties": (required or {}) | (optional or {}),
        "required": list(required or {}),
        "additionalProperties": False,
    }
    return ToolSpec(name=name, description=description, parameters=parameters)


class FakeTools:
    def __init__(self):
        self.tools = []
        self.ran = []
        """(name, arguments) of each call that took effect."""

    def add(self, name, traits=WRITES, returns="Done.", about="A tool.", **parameters):
        async def run(arguments):
            self.ran.append((name, arguments))
            text = await returns() if callable(returns) else returns
            return with_artifacts(Result(text=text), name, arguments, changed=not traits.reads)

        self.tools.append(Tool(spec(name, about, parameters), run, traits, traits.reads))
        return self

    async def all(self, caller, patterns, about):
        return self.tools, []

    def http_tools(self, caller):
        return self.tools

    async def named_like(self, caller, name):
        return self.tools


def office(**more):
    """A mail server, a file server and a tracker."""
    return (
        FakeTools()
        .add("mail__send", to=TEXT, **more)
        .add("files__write_files", paths={"type": "array", "items": TEXT})
        .add("jira__get_issue", Traits(read_only=True), '{"key": "BEE-1", "summary": "Swarm"}')
    )
