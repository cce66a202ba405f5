"""The tables of the config file for coding agents, and for where they run."""

import os
import re
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt, model_validator

from shunter.base.errors import suggest
from shunter_schemas import Capability, CostClass, Id
from shunter_schemas.settings import Duration

from .section import Dollars, FolderPath, HttpUrl, Section, VariableName, secret_in

Kind: TypeAlias = Literal[
    "aider", "openhands", "claude-code", "claude-acp", "junie", "jules", "acp"
]


def _check_author(author: str) -> str:
    if not re.fullmatch(r"[^<>\n]*\w[^<>\n]* <[^<>\s]+>", author):
        raise ValueError('write it as git does: "Name <address>"')
    return author


Author: TypeAlias = Annotated[str, AfterValidator(_check_author)]


@dataclass(frozen=True)
class Preset:
    cost: CostClass
    deadline: str = "30m"
    capabilities: tuple[Capability, ...] = ("write_code", "run_tests")
    program: str | None = None
    key_variable: str | None = None
    """Where the agent looks for a key of its own."""
    bills_elsewhere: bool = False
    """It can't use Shunter's endpoint."""
    least_context: int = 0
    """With less, its own prompt and tools leave it no room to work."""


PRESETS: dict[Kind, Preset] = {
    "aider": Preset("free", "10m", program="aider"),
    "openhands": Preset("free", program="python", key_variable="LLM_API_KEY"),
    "claude-code": Preset(
        "paid", program="claude", key_variable="ANTHROPIC_API_KEY", least_context=32768
    ),
    "claude-acp": Preset(
        "paid", program="claude-agent-acp", key_variable="ANTHROPIC_API_KEY", least_context=32768
    ),
    "junie": Preset(
        "paid", "20m", program="junie", key_variable="JUNIE_API_KEY", bills_elsewhere=True
    ),
    "jules": Preset(
        "paid", capabilities=("write_code", "run_tests", "open_pull_request"), bills_elsewhere=True
    ),
    "acp": Preset("free"),
}


class Grants(Section):
    """The access that a project or an agent gets beyond the bare sandbox."""

    network: bool = False
    toolchains: tuple[FolderPath, ...] = ()
    caches: tuple[FolderPath, ...] = ()
    env: dict[VariableName, str] = Field(default_factory=dict)
    image: str | None = None

    @property
    def missing_folder(self) -> Path | None:
        return next((each for each in (*self.toolchains, *self.caches) if not each.is_dir()), None)


class AgentSettings(Section):
    enabled: bool = True
    max_instances: PositiveInt = 1
    model: str | None = None
    paid_model: str | None = None
    priority: int | None = None
    deadline: Duration | None = None


class AgentConfig(Grants, AgentSettings):
    kind: Kind
    command: Annotated[str, Field(min_length=1), AfterValidator(os.path.expanduser)] | None = None
    args: tuple[str, ...] = ()
    cost: CostClass | None = None
    api_key_env: VariableName | None = None
    secret: str | None = None
    max_usd: Dollars = Decimal(2)
    url: HttpUrl = "https://jules.googleapis.com/v1alpha"

    @property
    def preset(self) -> Preset:
        return PRESETS[self.kind]

    @property
    def remote(self) -> bool:
        """Whether it runs on somebody else's machines."""
        return self.kind == "jules"

    @property
    def bills_elsewhere(self) -> bool:
        return self.preset.bills_elsewhere or bool(self.api_key_env or self.secret)

    @property
    def api_key(self) -> str | None:
        return secret_in(self.api_key_env)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.kind == "acp" and self.command is None:
            raise ValueError("an ACP agent needs a command")
        return self


class KubernetesConfig(Section):
    namespace: str = "shunter"
    volume_claim: str = "shunter-workspaces"
    kubeconfig: FolderPath | None = None
    cpu: str = "2"
    memory: str = "4Gi"
    start_timeout: Duration = "5m"
    queue_allowance: Duration = "2h"


class CommandLimits(Section):
    at_once: PositiveInt = 4
    memory_gb: PositiveFloat = 4
    processes: PositiveInt = 512
    disk_gb: PositiveFloat = 4


class CodingConfig(Section):
    author: Author = "Shunter <shunter@localhost>"
    commands: CommandLimits = CommandLimits()
    runner: Literal["bubblewrap", "kubernetes", "unsandboxed"] = "bubblewrap"
    workspaces_dir: FolderPath | None = None
    agents: dict[Id, AgentConfig] = Field(default_factory=dict)
    kubernetes: KubernetesConfig = KubernetesConfig()

    @model_validator(mode="before")
    @classmethod
    def _kinds_from_names(cls, raw: Any) -> Any:
        if not (isinstance(raw, dict) and isinstance(raw.get("agents"), dict)):
            return raw
        return raw | {"agents": {name: _with_kind(name, a) for name, a in raw["agents"].items()}}


def _with_kind(name: str, table: Any) -> Any:
    if not isinstance(table, dict) or "kind" in table:
        return table
    if (kind := name.replace("_", "-")) not in PRESETS:
        raise ValueError(
            f"agents.{name} is no agent that Shunter knows. {suggest(name, PRESETS)} For one of "
            'your own, set kind = "acp".'
        )
    return table | {"kind": kind}
