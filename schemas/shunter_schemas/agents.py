"""The description of a coding agent that a task gets."""

from typing import Literal, TypeAlias

from .base import Model

Capability: TypeAlias = Literal["write_code", "run_tests", "open_pull_request"]
CostClass: TypeAlias = Literal["free", "paid"]

ANY_AGENT = "auto"
"""What a model says in place of a name. A small one fills in every argument."""


class AgentOffer(Model):
    """A coding agent that may work on a project."""

    name: str
    capabilities: tuple[Capability, ...]
    cost: CostClass

    @property
    def summary(self) -> str:
        able = ", ".join(capability.replace("_", " ") for capability in self.capabilities)
        return f"{self.name} ({self.cost}; can {able})"
