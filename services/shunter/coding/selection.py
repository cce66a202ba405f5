"""Chooses a job's next agent, in one pure function."""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from decimal import Decimal

from shunter.base.errors import suggest
from shunter.config.agents import Agent, only_local
from shunter.config.coding import Kind
from shunter.config.root import Preference
from shunter_schemas import CodingRequested
from shunter_schemas.agents import ANY_AGENT

MANY_FILES = 3
SPARE_USD = Decimal(1)
_PLACED: tuple[Kind, ...] = ("aider", "openhands", "claude-code", "junie")
_WRITES_TESTS = re.compile(r"\b(write|add|create)\s+([\w-]+\s+){0,3}tests?\b", re.IGNORECASE)


@dataclass(frozen=True)
class Choice:
    agent: Agent
    model: str | None
    reason: str


class NoAgent(Exception):
    """The message says why, and the fix."""


@dataclass(frozen=True)
class _Rule:
    order: tuple[Kind, ...]
    reason: str
    worth_paying: bool = False
    may_pay: bool = True


def choose(
    request: CodingRequested,
    agents: Sequence[Agent],
    preference: Preference,
    budget_left: Decimal,
    failed: Collection[str | None] = (),
) -> Choice:
    """Raises NoAgent if none is left to try."""
    rule = _rule(request, preference, budget_left)
    if request.agent in (None, ANY_AGENT):
        ranked = _ranked(request, agents, rule, economy=preference == "economy")
    else:
        ranked = [(_named(request, agents, preference), "It was asked for by name.")]
    for agent, reason in ranked:
        if agent.name not in failed:
            upgraded = rule.worth_paying and preference != "economy" and agent.paid_model
            return Choice(agent, upgraded or agent.model, reason)
    raise NoAgent("No other agent is left to try.")


def consents(request: CodingRequested, agents: Sequence[Agent], preference: Preference) -> bool:
    """An approved name, a preference for quality, or having no local agent allows the cloud."""
    named = request.agent not in (None, ANY_AGENT) and request.approval != "policy"
    return named or preference == "quality" or not only_local(agents)


def is_large(request: CodingRequested) -> bool:
    """Only for such a job does the budget bear on the choice."""
    return request.complexity == "complex" and len(request.files or ()) > MANY_FILES


def _rule(request: CodingRequested, preference: Preference, budget_left: Decimal) -> _Rule:
    if preference == "quality" or request.complexity == "critical":
        why = 'The preference is "quality".' if preference == "quality" else "It is critical work."
        return _Rule(("claude-code", "junie", "openhands"), why, worth_paying=True)
    if is_large(request) and budget_left > SPARE_USD:
        why = "It is complex, with many files."
        return _Rule(("openhands", "claude-code", "junie"), why, worth_paying=True)
    if is_large(request):
        why = "It is complex, with many files, and little budget is left."
        return _Rule(("openhands", "aider"), why, may_pay=False)
    return _Rule(("aider", "openhands", "claude-code"), "It is ordinary work.")


def _ranked(
    request: CodingRequested, agents: Sequence[Agent], rule: _Rule, *, economy: bool
) -> list[tuple[Agent, str]]:
    # Jules starts from the repository's host, which has none of a task's earlier branches.
    able = [agent for agent in agents if not (agent.config.remote and request.branches)]
    if not able:
        raise NoAgent("No coding agent is enabled for this job. Add a [coding.agents.NAME] table.")
    if not (allowed := [agent for agent in able if not (economy and agent.paid)]):
        raise NoAgent('The preference is "economy", and every enabled agent is paid.')
    complex = request.complexity in ("complex", "critical")
    for_jules = complex or bool(_WRITES_TESTS.search(request.instructions))

    def standing(agent: Agent) -> tuple[float, int, str] | None:
        kind = agent.config.kind
        place = rule.order.index(kind) if kind in rule.order else len(rule.order)
        if agent.paid and not rule.may_pay and kind not in rule.order:
            return None
        if (priority := agent.settings.priority) is not None:
            return priority, place, f"Its priority is {priority}."
        if agent.config.remote:
            return (-math.inf, 0, "It takes complex work first.") if for_jules else None
        if kind in rule.order:
            return math.inf, place, rule.reason
        return None if kind in _PLACED else (math.inf, place, "It is enabled.")

    standings = [(agent, found) for agent in allowed if (found := standing(agent))]
    standings.sort(key=lambda each: each[1][:2])
    ranked = [(agent, reason) for agent, (_, _, reason) in standings]
    return ranked or [(agent, "None that suits the job better is enabled.") for agent in allowed]


def _named(request: CodingRequested, agents: Sequence[Agent], preference: Preference) -> Agent:
    by_name = {agent.name: agent for agent in agents}
    name = request.agent or ""
    if (agent := by_name.get(name)) is None:
        raise NoAgent(f'No agent "{name}" is enabled for this project. {suggest(name, by_name)}')
    # The name is a model's word, unless a person has approved it.
    if agent.paid and preference == "economy" and request.approval == "policy":
        raise NoAgent(f'Agent "{name}" is paid, and the preference is "economy".')
    if agent.config.remote and request.branches:
        raise NoAgent(f'Agent "{name}" can\'t start from the branch of an earlier job.')
    return agent
