"""The interface of a runner. An attempt's steps run in turn, each in a clone of its own."""

import asyncio
import shlex
from abc import ABC, abstractmethod
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from datetime import datetime
from importlib.resources import files
from pathlib import Path
from typing import ClassVar, TypeAlias

from shunter.config.coding import AgentConfig, CommandLimits
from shunter.config.projects import ProjectConfig
from shunter.repository.workspace import Workspace
from shunter_schemas import Step
from shunter_schemas.settings import seconds_in

from ..decide import agent_failed
from .layers import Layer

OnLine: TypeAlias = Callable[[str], None]
Limit: TypeAlias = Callable[[datetime], AbstractAsyncContextManager[object]]
"""From the time at which a step began, a block that raises TimeoutError when its time is up."""

INSTRUCTIONS = "instructions.md"
POSTSCRIPT = "postscript.md"
"""What is learnt only after the instructions are fixed: how `verify` fails at first."""
SCRIPT = "run.sh"
_DRIVERS = ("acp_client.py", "bridge.py", "openhands_driver.py")
_LONGEST_LINE = 8 << 20


@dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, str] = field(default_factory=dict)
    """For the step's control folder."""
    preamble: str = ""
    """Shell commands to run first."""


@dataclass(frozen=True)
class Places:
    """Paths and addresses, as a step sees them."""

    endpoint: str
    home: str
    python: str
    clone: str = "/shunter/clone"
    given: str = "/shunter/given"
    control: str = "/shunter/control"


@dataclass(frozen=True)
class Plan:
    """An attempt's steps and settings, fixed before its first step."""

    workspace: Workspace
    project_name: str
    project: ProjectConfig
    steps: tuple[Step, ...]
    seconds: float
    """The most that all steps may take together, without queueing."""
    ssh_keys: tuple[Path, ...] = ()
    """Those of all projects, which no step may read."""
    agent_name: str = ""
    agent: AgentConfig | None = None
    instructions: str = ""
    limits: CommandLimits | None = None
    layers: tuple[Layer, ...] = ()
    """What the project's setup and the task's earlier commands have installed, oldest first."""
    new_layer: Layer | None = None
    """If set, the step reaches the internet, and what it installs goes here."""

    def time_limit(self, began: datetime) -> AbstractAsyncContextManager[object]:
        """The `Limit` of each step but the agent's."""
        return asyncio.timeout(seconds_in(self.project.verify_timeout))

    @property
    def image(self) -> str | None:
        """For the steps that are not the agent's."""
        return self.project.image or (self.agent.image if self.agent else None)

    @property
    def given(self) -> dict[str, str]:
        """The files that the agent's step gets."""
        inside = files("shunter.coding.inside")
        drivers = {name: (inside / name).read_text("utf-8") for name in _DRIVERS}
        return drivers | {INSTRUCTIONS: self.instructions}


class Run(ABC):
    """One attempt's steps. Every method may raise a Fault."""

    @abstractmethod
    def places(self, step: Step) -> Places: ...

    @abstractmethod
    async def step(
        self,
        step: Step,
        command: Command,
        prepare: Callable[[], Awaitable[None]],
        limit: Limit,
        on_line: OnLine,
    ) -> int:
        """Run a step to its end, or follow one that has begun, and give its exit code."""

    async def skip(self, step: Step) -> None:  # noqa: B027
        """A step of the plan turns out not to be needed."""

    async def finish(self, *, succeeded: bool) -> None:  # noqa: B027
        """No further step will be asked for."""


class Runner(ABC):
    outlives_its_worker: ClassVar[bool] = False
    keeps_installs: ClassVar[bool] = False
    """Whether it takes a plan's layers."""

    @abstractmethod
    def program_of(self, name: str, agent: AgentConfig) -> str:
        """Raises a Fault if the agent is not ready to run here."""

    @abstractmethod
    async def check(self) -> str:
        """A sentence on where steps run. Raises a Fault if they can't."""

    @abstractmethod
    async def open(self, plan: Plan, waiting: Callable[[str], None]) -> Run:
        """`waiting` hears why a step has not begun."""

    @abstractmethod
    async def end(self, workspace: Workspace) -> None:
        """Stop whatever still runs for an attempt. Safe to repeat."""

    async def close(self) -> None:  # noqa: B027 - most hold nothing
        """Let go of any connection."""


def check_key(name: str, agent: AgentConfig) -> None:
    if agent.api_key_env is None:
        raise agent_failed("not_ready", f"It needs a key. Set coding.agents.{name}.api_key_env.")
    if not agent.api_key:
        raise agent_failed("not_ready", f"Its key, {agent.api_key_env}, is not set.")


def write_script(control: Path, step: Step, places: Places, command: Command) -> None:
    """A Pod waits for the file, so it appears whole, and last."""
    for name, text in command.files.items():
        (control / name).write_text(text, "utf-8")
    exports = {name: shlex.quote(value) for name, value in command.env.items()}
    if "PATH" in exports:
        exports["PATH"] += ':"$PATH"'
    prompt = ["cat", f"{places.given}/{INSTRUCTIONS}", f"{places.control}/{POSTSCRIPT}"]
    lines = [
        *(f"export {name}={value}" for name, value in exports.items()),
        command.preamble,
        f"cd {shlex.quote(places.clone)} || exit 126",
        f"{shlex.join(prompt) if step == 'agent' else ':'} | {shlex.join(command.argv)} 2>&1",
    ]
    (draft := control / "draft").write_text("\n".join([*lines, "exit $?\n"]), "utf-8")
    draft.rename(control / SCRIPT)


async def lines_of(chunks: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    """Each line with its line break, which only the last may lack."""
    rest = b""
    async for chunk in chunks:
        *whole, rest = (rest + chunk).split(b"\n")
        for line in whole:
            yield line + b"\n"
        rest = rest[:_LONGEST_LINE]
    if rest:
        yield rest
