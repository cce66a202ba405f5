"""An agent adapter's assignment and report."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from shunter.base.text import parse_json
from shunter.config.coding import AgentConfig
from shunter.config.projects import ProjectConfig
from shunter_schemas import Json, OutputKind

from ..deadline import Deadline
from ..runners.base import Command, OnLine, Places

# A call may wait in the GPU's queue, or for a person, and Shunter retries for itself.
CALL_SECONDS = 86_400


@dataclass
class Report:
    failure: str | None = None
    """The agent's own word on why it stopped. The diff and `verify` outrank it."""
    cost_usd: Decimal | None = None
    ended: bool = False
    """Whether that is all of the cost."""
    patch: str | None = None
    """From an agent that has no clone."""
    url: str | None = None


@dataclass(frozen=True)
class Endpoint:
    """Shunter's own, as the agent reaches it."""

    url: str
    token: str
    context: int | None
    max_output_tokens: int


@dataclass(frozen=True)
class Assignment:
    name: str
    """The attempt's, which is the same after a crash."""
    adopted: bool
    agent: AgentConfig
    project: ProjectConfig
    prompt: str
    """A program gets it on stdin."""
    files: Sequence[str]
    """Those of the request that exist."""
    verify: str | None
    model: str | None
    endpoint: Endpoint | None
    """None if the agent bills elsewhere."""
    program: str
    places: Places
    deadline: Deadline
    say: Callable[[OutputKind, str], None]
    execute: Callable[[Command, OnLine], Awaitable[None]]
    poll_seconds: float
    """How often a remote agent is asked for news."""
    report: Report = field(default_factory=Report)

    async def run(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        on_line: OnLine,
        files: Mapping[str, str] | None = None,
    ) -> None:
        """Run the agent's program in its clone, with what the config adds."""
        arguments = [self._filled(argument) for argument in self.agent.args]
        added = {name: self._filled(value) for name, value in self.agent.env.items()}
        await self.execute(Command([*argv, *arguments], {**env, **added}, files or {}), on_line)

    def _filled(self, template: str) -> str:
        if self.endpoint:
            template = template.replace("{endpoint}", self.endpoint.url)
            template = template.replace("{token}", self.endpoint.token)
        return template.replace("{model}", self.model or "")


def as_object(line: str) -> Json | None:
    """Programs mix warnings into their JSON lines."""
    try:
        value = parse_json(line)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def as_dollars(value: Any) -> Decimal | None:
    sound = isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < 1e9
    return round(Decimal(str(value)), 6) if sound else None
