"""Chooses the model for a call, in one pure function. The first rule that matches wins."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from shunter.config.models import TIERS, ModelConfig
from shunter.config.root import Settings
from shunter.config.tiers import is_local, nearest
from shunter.prompting.tokens import TOO_LONG
from shunter_schemas import Complexity, Priority, Routing, Topic
from shunter_schemas.settings import Consent

from ..faults import refused

# A count of tokens is an estimate. Within this margin the server has the last word.
_BENEFIT_OF_THE_DOUBT = 1.5
_WORTH_WAITING = {"complex": 60, "critical": 300}
"""The extra seconds that a foreground call of each complexity waits for `local_large`."""
_NO_CLOUD = ' A cloud model would need your consent: see the setting "cloud".'


@dataclass(frozen=True)
class RoutingNeeds:
    """The facts about a call that routing goes by."""

    tokens: int
    priority: Priority = "foreground"
    complexity: Complexity = "simple"
    topic: Topic = "other"
    named: str | None = None
    preferred: str | None = None
    """The tier of the goal's role."""
    demanding: bool = False
    """Whether the call plans, works on a goal or reviews, which the smallest models do badly."""
    local_failures: int = 0
    loaded: frozenset[str] = frozenset()
    waits: Mapping[str, float] = field(default_factory=dict)
    """The likely wait for each model that has a queue, with any swap."""
    down: frozenset[str] = frozenset()
    """Models whose server could not be reached."""
    too_small: frozenset[str] = frozenset()
    """Models whose server has said that the prompt is too long."""


@dataclass(frozen=True)
class RoutingOptions:
    models: Mapping[str, ModelConfig]
    tiers: Mapping[str, str]
    settings: Settings
    spending_refused: bool = False
    """A person has said no to this task, so it stays local if it can."""
    consent: Consent | None = None
    """What a person has said about the cloud, for this task or for all like it."""
    may_ask: bool = True
    in_cloud: frozenset[str] = frozenset()
    """The models that are not on the user's own machines."""

    def at(self, tier: str, reason: str) -> Routing:
        tier = nearest(tier, self.tiers)
        return Routing(model=self.tiers[tier], tier=tier, reason=reason)

    @cached_property
    def local(self) -> list[str]:
        return [tier for tier in TIERS if is_local(tier) and tier in self.tiers]

    @property
    def cloud_allowed(self) -> bool:
        if self.settings.model_preference == "economy" or (self.spending_refused and self.local):
            return False
        return len(self.tiers) > len(self.local) and not self.cloud_barred

    @property
    def lacks_consent(self) -> bool:
        """Whether the cloud needs asking for.

        To prefer quality, or to have no local tier, is consent.
        """
        implied = self.settings.model_preference == "quality" or not self.local
        return self.settings.cloud == "ask" and self.consent != "given" and not implied

    @property
    def cloud_barred(self) -> bool:
        """Whether routing may neither use the cloud, nor ask for it."""
        unobtainable = self.lacks_consent and (self.consent == "refused" or not self.may_ask)
        cloud_tiers = (model for tier, model in self.tiers.items() if not is_local(tier))
        elsewhere = not self.in_cloud.isdisjoint(cloud_tiers)
        return elsewhere and (self.settings.cloud == "never" or unobtainable)

    def must_ask(self, named: str | None, routing: Routing) -> bool:
        """Whoever names a model, a tier or a local tier's model has consented to it."""
        return routing.cloud and not is_local(routing.tier) and named is None and self.lacks_consent


def route(need: RoutingNeeds, choices: RoutingOptions) -> Routing:
    """Choose the call's model. Raises a Fault if none may serve it."""
    routing = _route(need, choices)
    cloud = routing.model in choices.in_cloud
    if cloud and choices.settings.cloud == "never":
        message = f'Model "{routing.model}" is in the cloud, and the setting "cloud" is "never".'
        raise refused("no_cloud", f"{message} Use a local model, or change the setting.")
    return routing.model_copy(update={"cloud": cloud})


def _route(need: RoutingNeeds, choices: RoutingOptions) -> Routing:
    if need.named in choices.models:
        return Routing(model=need.named, reason="The caller named this model.")
    if not choices.tiers:
        raise refused("no_local_model", "No server has a model that can chat. Pull one.")
    if not choices.local and choices.settings.model_preference == "economy":
        fix = "Set a local tier, or change settings.model_preference."
        raise refused("no_local_model", f'The preference is "economy", with no local model. {fix}')
    if need.named and (is_local(need.named) or choices.settings.model_preference != "economy"):
        return choices.at(need.named, f"The caller named the tier {need.named}.")
    if (choices.cloud_allowed or not choices.local) and (rule := _reason_for_cloud(need, choices)):
        return choices.at(*rule)
    return _local(need, choices)


def _reason_for_cloud(need: RoutingNeeds, choices: RoutingOptions) -> tuple[str, str] | None:
    settings, holding = choices.settings, _holding(need, choices)
    if settings.model_preference == "quality":
        return "cloud_reasoning", 'The preference is "quality".'
    if need.local_failures >= settings.escalate_after_failures:
        return "cloud_reasoning", f"Local models have failed {need.local_failures} times."
    if choices.local and (need.tokens > settings.max_local_context or not holding):
        return "cloud_reasoning", f"About {need.tokens} tokens are too many for the local context."
    if need.topic == "code_change" and need.complexity in ("complex", "critical"):
        return "cloud_coding", f"It is a {need.complexity} code change."
    if need.topic == "design_review" and need.complexity != "simple":
        return "cloud_reasoning", "It is a design review that isn't simple."
    if need.complexity == "critical":
        return "cloud_premium", "It is critical work."
    if need.preferred and not is_local(need.preferred):
        return need.preferred, "The goal's role asks for it."
    if not choices.local:
        return "cloud_reasoning", "No local tier is set."
    if need.priority == "foreground" and all(choices.tiers[t] in need.down for t in holding):
        return "cloud_reasoning", "The local server is down."
    return None


def _local(need: RoutingNeeds, choices: RoutingOptions) -> Routing:
    economy = choices.settings.model_preference == "economy"
    because = 'The preference is "economy". ' if economy else ""
    if choices.spending_refused:
        because = "The task was refused approval to spend. "
    if not (holding := _holding(need, choices)):
        largest = max(choices.local, key=lambda t: _context(choices.models[choices.tiers[t]]))
        context = _context(choices.models[choices.tiers[largest]])
        if need.tokens > context * _BENEFIT_OF_THE_DOUBT:
            message = (
                f"The prompt has about {need.tokens} tokens, but the largest local context length "
                f"is {context}. Shorten it, or raise models.{choices.tiers[largest]}.context."
            )
            if choices.cloud_barred:
                message += _NO_CLOUD
            raise refused(TOO_LONG, message)
        return choices.at(largest, f"{because}No local tier is larger.")
    if need.priority == "foreground":
        up = [tier for tier in holding if choices.tiers[tier] not in need.down]
        if up and up != holding:
            holding, because = up, f"{because}Another local server is down. "
    if need.preferred in holding:
        return choices.at(need.preferred, f"{because}The goal's role asks for it.")
    if need.demanding:
        holding = [tier for tier in holding if tier != "local_fast"] or holding
        if need.complexity in ("complex", "critical") and holding[-1] == "local_large":
            usual, large = (need.waits.get(choices.tiers[t], 0) for t in (holding[0], holding[-1]))
            if need.priority == "background" or large - usual <= _WORTH_WAITING[need.complexity]:
                return choices.at("local_large", f"{because}It is {need.complexity} work.")
            cost = f"The larger model would take {large - usual:.0f} s longer to start."
            return choices.at(holding[0], f"{because}{cost}")
    for tier in holding:
        if choices.tiers[tier] in need.loaded:
            return choices.at(tier, f"{because}It holds the prompt, and is already loaded.")
    fit = "suits the work and holds" if need.demanding else "holds"
    return choices.at(holding[0], f"{because}It is the smallest local tier that {fit} the prompt.")


def _holding(need: RoutingNeeds, choices: RoutingOptions) -> list[str]:
    """The local tiers that hold the prompt and a reply, smallest first."""

    def holds(name: str) -> bool:
        model = choices.models[name]
        reply = min(model.output_cap, _context(model) // 8, 1024)
        return name not in need.too_small and need.tokens + reply <= _context(model)

    return [tier for tier in choices.local if holds(choices.tiers[tier])]


def _context(model: ModelConfig) -> int:
    """An unknown context is taken to hold anything, until its server says otherwise."""
    return model.context or 2**31
