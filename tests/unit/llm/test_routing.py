import pytest

from shunter.config.root import Config
from shunter.config.tiers import tiers_of, timeout_of
from shunter.llm.faults import Fault
from shunter.llm.routing.rules import RoutingNeeds, RoutingOptions, route

LOCAL = {"local_fast": "8k", "local_standard": "32k", "local_large": "48k"}
CLOUD = {"cloud_reasoning": "thinker", "cloud_coding": "coder", "cloud_premium": "best"}
MODELS = {
    **{
        name: {"id": f"ollama_chat/{name}", "context": int(name[:-1]) * 1024}
        for name in LOCAL.values()
    },
    **{name: {"id": f"anthropic/{name}"} for name in CLOUD.values()},
}


def routed(tiers=LOCAL | CLOUD, preference="balanced", tokens=100, **need):
    config = Config(models=MODELS, tiers=tiers, settings={"model_preference": preference})
    return route(
        RoutingNeeds(tokens, **need),
        RoutingOptions(config.models, tiers_of(config), config.settings),
    )


HARD = {"complexity": "critical", "topic": "code_change"}
COMPLEX = {"complexity": "complex", "demanding": True}
ALL_DOWN = frozenset(LOCAL.values())


@pytest.mark.parametrize(
    ("case", "model", "words"),
    [
        ({"preference": "economy", "local_failures": 9, **HARD}, "8k", "economy"),
        ({"preference": "economy", "tokens": 40_000}, "48k", "economy"),
        ({"preference": "economy", "down": ALL_DOWN}, "8k", "economy"),
        ({"preference": "economy", "named": "cloud_premium"}, "8k", "economy"),
        ({"preference": "quality", **HARD}, "thinker", "quality"),
        ({"local_failures": 2, **HARD}, "thinker", "failed 2 times"),
        ({"local_failures": 1}, "8k", "smallest"),
        ({"tokens": 32_769, **HARD}, "thinker", "too many"),
        (HARD, "coder", "critical code change"),
        ({"complexity": "complex", "topic": "code_change"}, "coder", "complex code change"),
        ({"complexity": "medium", "topic": "code_change"}, "8k", "smallest"),
        ({"complexity": "medium", "topic": "design_review"}, "thinker", "design review"),
        ({"complexity": "critical", "topic": "design_review"}, "thinker", "design review"),
        ({"topic": "design_review"}, "8k", "smallest"),
        ({"complexity": "critical"}, "best", "critical work"),
        ({"complexity": "complex"}, "8k", "smallest"),
        ({"tokens": 8_000}, "32k", "smallest"),
        ({"demanding": True, "loaded": frozenset({"8k"})}, "32k", "suits the work"),
        ({"demanding": True, "loaded": frozenset({"48k"})}, "48k", "already loaded"),
        ({"demanding": True, "tiers": {"local_fast": "8k"}}, "8k", "smallest"),
        ({**COMPLEX, "waits": {"48k": 50}}, "48k", "complex work"),
        ({**COMPLEX, "waits": {"32k": 5, "48k": 95}}, "32k", "90 s longer"),
        ({**COMPLEX, "waits": {"48k": 95}, "priority": "background"}, "48k", "complex work"),
        ({"loaded": frozenset({"48k"})}, "48k", "already loaded"),
        ({"loaded": frozenset({"8k"}), "tokens": 9_000}, "32k", "smallest"),
        ({"too_small": frozenset({"8k"})}, "32k", "smallest"),
        ({"down": frozenset({"8k"})}, "32k", "down"),
        ({"down": ALL_DOWN}, "thinker", "down"),
        ({"down": ALL_DOWN, "priority": "background"}, "8k", "smallest"),
        ({"named": "48k", "down": ALL_DOWN, **HARD}, "48k", "named"),
        ({"named": "cloud_coding"}, "coder", "named"),
        ({"tiers": LOCAL, "preference": "quality", "local_failures": 9, **HARD}, "8k", "smallest"),
        ({"tiers": LOCAL, "named": "cloud_reasoning"}, "48k", "named"),
        ({"tiers": LOCAL, "tokens": 50_000}, "48k", "No local tier is larger"),
        ({"tiers": LOCAL | {"cloud_premium": "best"}, "preference": "quality"}, "best", "quality"),
        ({"tiers": {"local_fast": "8k", **CLOUD}, "tokens": 9_000}, "thinker", "too many"),
        ({"preferred": "local_large", "loaded": frozenset({"8k"})}, "48k", "role"),
        ({"preferred": "local_fast", "tokens": 9_000}, "32k", "smallest"),
        ({"preferred": "local_fast", "local_failures": 2}, "thinker", "failed 2 times"),
        ({"preferred": "cloud_coding"}, "coder", "role"),
        ({"preferred": "cloud_coding", "preference": "economy"}, "8k", "economy"),
        ({"tiers": CLOUD}, "thinker", "No local tier"),
        ({"tiers": {}, **HARD}, "8k", "smallest"),
    ],
)
def test_the_first_rule_that_matches_wins_and_gives_its_reason(case, model, words):
    routing = routed(**case)
    assert routing.model == model
    assert words in routing.reason


@pytest.mark.parametrize(
    ("case", "code"),
    [
        ({"tiers": CLOUD, "preference": "economy"}, "no_local_model"),
        ({"tiers": LOCAL, "tokens": 200_000}, "too_long"),
    ],
)
def test_a_call_that_no_model_may_serve_is_refused(case, code):
    with pytest.raises(Fault) as caught:
        routed(**case)
    assert (caught.value.failure.kind, caught.value.failure.code) == ("refused", code)


def test_a_cloud_call_stalls_sooner_than_a_local_one():
    config = Config(
        models=MODELS | {"own": {"id": "anthropic/x", "timeout": 5}}, tiers=LOCAL | CLOUD
    )
    assert [timeout_of(config, name) for name in ("thinker", "8k", "own")] == [120, 300, 5]
