"""The coding agents that a project has, as the config and the settings leave them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from shunter.base.digests import digest
from shunter_schemas import AgentOffer, Traits
from shunter_schemas.settings import seconds_in

from .coding import AgentConfig, AgentSettings
from .models import TIERS
from .root import Config
from .settings import EffectiveSettings
from .tiers import nearest, tiers_of


@dataclass(frozen=True)
class Agent:
    name: str
    config: AgentConfig
    settings: AgentSettings
    model: str | None
    """A name in the config; for an agent that bills elsewhere, its provider's name for one."""
    paid_model: str | None
    """For work that is worth paying for."""
    paid: bool

    in_cloud: frozenset[str] = frozenset()
    """Those of its two models that are not on the user's own machines."""

    def uses_cloud(self, model: str | None) -> bool:
        return self.config.bills_elsewhere or model in self.in_cloud

    @property
    def deadline(self) -> float:
        return seconds_in(self.settings.deadline or self.config.preset.deadline)

    @property
    def offer(self) -> AgentOffer:
        able = self.config.preset.capabilities
        return AgentOffer(name=self.name, capabilities=able, cost="paid" if self.paid else "free")


def enabled_agents(config: Config, settings: EffectiveSettings, project: str | None) -> list[Agent]:
    if project not in config.projects:
        return []
    agents = [
        configured_agent(config, settings, name)
        for name, agent in config.coding.agents.items()
        if settings.agents[name].enabled
        and (not agent.remote or config.projects[project].jules_source)
    ]
    return only_local(agents) if settings.cloud == "never" else agents


def only_local(agents: Iterable[Agent]) -> list[Agent]:
    """The agents that can work without the cloud, as they would."""
    local = (agent for agent in agents if not agent.uses_cloud(agent.model))
    return [replace(a, paid_model=None) if a.uses_cloud(a.paid_model) else a for a in local]


def offers(
    config: Config, settings: EffectiveSettings, project: str | None
) -> tuple[AgentOffer, ...]:
    """The agents that a job of this project may go to."""
    agents = enabled_agents(config, settings, project)
    return tuple(a.offer for a in agents if not (a.paid and settings.for_coding == "economy"))


def configured_agent(config: Config, settings: EffectiveSettings, name: str) -> Agent:
    agent, own = config.coding.agents[name], settings.agents[name]
    if agent.bills_elsewhere:
        return Agent(name, agent, own, own.model, own.paid_model, (agent.cost or "paid") == "paid")
    paid = (agent.cost or agent.preset.cost) == "paid"
    usual = (own.paid_model or "cloud_coding") if paid else "local_standard"
    model = _model(config, settings, own.model or usual)
    paid = paid or (model in config.models and not config.runs_locally(model))
    paid_model = own.paid_model and _model(config, settings, own.paid_model)
    known = (each for each in (model, paid_model) if each and each in config.models)
    in_cloud = frozenset(each for each in known if not config.runs_locally(each))
    return Agent(name, agent, own, model, paid_model, paid, in_cloud)


def _model(config: Config, settings: EffectiveSettings, name: str) -> str:
    if name in TIERS and name not in config.models and config.models:
        tiers = tiers_of(config) | settings.tiers.model_dump(exclude_none=True)
        return tiers[nearest(name, tiers)]
    return name


def command_traits(config: Config, project: str) -> Traits:
    """Only bubblewrap with no network is known to let nothing out, and to keep nothing."""
    table, runner = config.projects[project], config.coding.runner
    if runner == "bubblewrap" and not table.network:
        return Traits(read_only=True, binding=table.binding)
    reach = {
        "bubblewrap": "It runs in the sandbox, but can reach the network.",
        "kubernetes": "It runs in a Pod, and can reach what the cluster lets that reach.",
        "unsandboxed": "It runs with no sandbox, and can do all that Shunter's user can.",
    }
    return Traits(
        read_only=False,
        action_type="external_write",
        risk="high" if runner == "unsandboxed" else "medium",
        target=reach[runner],
        binding=digest(table.binding, runner, table.network),
    )
