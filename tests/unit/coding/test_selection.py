from decimal import Decimal

import pytest

from shunter.coding.selection import NoAgent, choose
from shunter.config.agents import enabled_agents, offers
from shunter.config.root import Config
from shunter.config.settings import Scope, effective_settings
from shunter_schemas import PLAN, CodingRequested

OWN_KEY = {"api_key_env": "KEY", "network": True}
FOUR = {"aider": {}, "openhands": {}, "claude-code": {}, "junie": OWN_KEY}
JULES = {**FOUR, "jules": {"api_key_env": "KEY"}}
MODELS = {"qwen": {"id": "ollama_chat/qwen"}, "sonnet": {"id": "anthropic/sonnet"}}
LARGE = {"complexity": "complex", "files": list("abcd")}


def configured(agents, tiers=None):
    with_jules = {"path": ".", "jules_source": "sources/github/a/b", "base_branch": "main"}
    return Config(
        models=MODELS,
        tiers=tiers or {"local_standard": "qwen", "cloud_coding": "sonnet"},
        projects={"app": with_jules, "other": {"path": "."}},
        coding={"agents": agents},
    )


def tried(agents=FOUR, budget="50", settings=(), tiers=None, **asked):
    """Each choice in turn, if all of them fail."""
    asked = {"project": "app", "instructions": "Fix it.", "approval": "policy", **asked}
    request = CodingRequested(job="j", reply_to=PLAN, **asked)
    config = configured(agents, tiers)
    settings = effective_settings(config, {"/": dict(settings)}, Scope())
    enabled, choices = enabled_agents(config, settings, request.project), []
    while True:
        failed = [choice.agent.name for choice in choices]
        try:
            choices.append(choose(request, enabled, settings.for_coding, Decimal(budget), failed))
        except NoAgent:
            if not choices:
                raise
            return choices


def order(*arguments, **options):
    return " ".join(choice.agent.name for choice in tried(*arguments, **options))


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, "aider openhands claude-code"),
        ({"agent": "auto"}, "aider openhands claude-code"),
        ({"complexity": "critical"}, "claude-code junie openhands"),
        ({"settings": {"model_preference": "quality"}}, "claude-code junie openhands"),
        (
            {"settings": {"model_preference": "quality", "coding_preference": "balanced"}},
            "aider openhands claude-code",
        ),
        (LARGE, "openhands claude-code junie"),
        ({**LARGE, "budget": "1.01"}, "openhands claude-code junie"),
        ({**LARGE, "budget": "1"}, "openhands aider"),
        ({**LARGE, "files": list("abc")}, "aider openhands claude-code"),
        ({**LARGE, "complexity": "medium"}, "aider openhands claude-code"),
        ({"settings": {"coding_preference": "economy"}}, "aider openhands"),
        ({"settings": {"coding_preference": "economy"}, "complexity": "critical"}, "openhands"),
        ({"agent": "junie", "complexity": "critical"}, "junie"),
        ({"settings": {"agents.aider.enabled": False}}, "openhands claude-code"),
        (
            {"settings": {"agents.junie.priority": 2, "agents.openhands.priority": -1}},
            "openhands junie aider claude-code",
        ),
        ({"agents": {"aider": {}}, "complexity": "critical"}, "aider"),
        ({"agents": {"own": {"kind": "acp", "command": "x"}, "aider": {}}}, "aider own"),
        ({"agents": JULES}, "aider openhands claude-code"),
        ({"agents": JULES, **LARGE}, "jules openhands claude-code junie"),
        (
            {"agents": JULES, "instructions": "Add some unit tests."},
            "jules aider openhands claude-code",
        ),
        ({"agents": JULES, **LARGE, "project": "other"}, "openhands claude-code junie"),
        ({"agents": JULES, **LARGE, "branches": ["shunter/t/g1"]}, "openhands claude-code junie"),
        ({"agents": JULES, **LARGE, "settings": {"coding_preference": "economy"}}, "openhands"),
    ],
)
def test_agents_are_tried_in_the_order_of_the_first_rule_that_matches(given, expected):
    assert order(**given) == expected


def test_under_economy_only_a_person_can_name_a_paid_agent():
    asked = {"agent": "claude-code", "settings": {"model_preference": "economy"}}
    assert order(**asked, approval="t.1") == "claude-code"
    with pytest.raises(NoAgent, match='is paid, and the preference is "economy"'):
        order(**asked)


def test_a_free_agent_is_paid_when_its_model_is():
    with pytest.raises(NoAgent, match="every enabled agent is paid"):
        order(tiers={"cloud_coding": "sonnet"}, settings={"coding_preference": "economy"})


def test_an_unknown_name_is_answered_with_the_nearest():
    with pytest.raises(NoAgent, match='Did you mean "aider"'):
        order(agent="aidr")


@pytest.mark.parametrize(
    ("given", "model"),
    [
        ({}, "qwen"),
        (LARGE, "sonnet"),
        ({**LARGE, "budget": "0.5"}, "qwen"),
        ({"complexity": "critical", "settings": {"coding_preference": "economy"}}, "qwen"),
    ],
)
def test_the_paid_model_is_for_work_that_is_worth_it(given, model):
    (choice,) = tried({"openhands": {"paid_model": "cloud_coding"}}, **given)
    assert choice.model == model


def test_the_planner_is_offered_what_a_job_could_use():
    config = configured(JULES)
    usual, thrifty = (
        effective_settings(config, {"/": {"coding_preference": each}}, Scope())
        for each in (None, "economy")
    )
    assert offers(config, usual, "app")[-1].summary == (
        "jules (paid; can write code, run tests, open pull request)"
    )
    assert [offer.name for offer in offers(config, thrifty, "app")] == ["aider", "openhands"]
    assert offers(config, usual, None) == ()


def test_each_agent_has_its_deadline():
    config = configured(JULES)
    agents = enabled_agents(config, effective_settings(config, {}, Scope()), "app")
    assert [agent.deadline / 60 for agent in agents] == [10, 30, 30, 20, 30]
