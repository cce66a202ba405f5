"""What a tool is, and how its arguments are checked."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from shunter.runtime.json_schema import violations
from shunter_schemas import Json, ToolSpec


class ToolError(Exception):
    """The tool could not do it. The message goes back to the model."""


@dataclass(frozen=True)
class Tool:
    spec: ToolSpec
    run: Callable[..., Awaitable[str]]
    idempotent: bool
    """Whether it may run again when nobody knows if it ran."""

    def check(self, arguments: Json) -> str | None:
        """What is wrong with the arguments, if anything is."""
        if problems := violations(self.spec.parameters, arguments):
            return f"The arguments don't fit the schema of {self.spec.name}: {problems}"
        return None
