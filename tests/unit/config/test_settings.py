import pytest

from shunter.base.errors import Refused
from shunter.config.root import Config
from shunter.config.settings import Scope, changed, effective_settings, explain

CONFIG = Config(
    models={"small": {"id": "python/a"}, "big": {"id": "python/b"}},
    tiers={"cloud_coding": "small"},
    settings={"max_goals": 4, "language": "Czech"},
)
GLOBAL, CLIENT, PROJECT = Scope(), Scope("acme"), Scope("acme", "app")


def after(*patches):
    overrides = {}
    for scope, patch in patches:
        overrides = changed(CONFIG, overrides, scope, patch)
    return overrides


def shown(overrides, scope, key):
    return next((s.value, s.source) for s in explain(CONFIG, overrides, scope) if s.key == key)


def test_the_narrowest_scope_wins_and_is_named():
    overrides = after(
        (PROJECT, {"max_goals": 1}), (GLOBAL, {"max_goals": 3}), (CLIENT, {"max_goals": 2})
    )
    scopes = (GLOBAL, CLIENT, PROJECT, Scope("acme", "other"), Scope("rival", "app"))
    assert [shown(overrides, scope, "max_goals") for scope in scopes] == [
        (3, "global"),
        (2, "client"),
        (1, "project"),
        (2, "client"),
        (3, "global"),
    ]
    assert shown(overrides, PROJECT, "language") == ("Czech", "config")
    assert shown(overrides, PROJECT, "history_messages") == (20, "default")
    assert effective_settings(CONFIG, overrides, PROJECT).for_task().max_goals == 1


def test_null_removes_an_override():
    overrides = after((CLIENT, {"max_goals": 2, "language": "auto"}), (CLIENT, {"max_goals": None}))
    assert shown(overrides, CLIENT, "max_goals") == (4, "config")
    assert shown(overrides, CLIENT, "language") == ("auto", "client")


def test_tables_may_be_nested_or_dotted():
    patch = {"tiers": {"cloud_coding": "big"}, "agents.aider.enabled": False}
    settings = effective_settings(CONFIG, after((CLIENT, patch)), PROJECT)
    assert (settings.tiers.cloud_coding, settings.agents["aider"].enabled) == ("big", False)


def test_a_projects_budget_does_not_replace_its_clients():
    settings = effective_settings(CONFIG, after((PROJECT, {"monthly_budget_usd": 500})), PROJECT)
    assert (settings.monthly_budget_usd, settings.project_budget_usd) == (50, 500)


@pytest.mark.parametrize(
    ("patch", "words"),
    [
        ({"max_gaols": 2}, 'max_gaols: there is no such setting. Did you mean "max_goals"'),
        ({"monthly_budget_usd": "1e400"}, "monthly_budget_usd: it must be at most"),
        ({"max_goals": 0}, "max_goals: it must be more than 0"),
        ({"max_goals": {"a": 1}}, "max_goals: it must be a whole number"),
        ({"require_approval": ["deleet"]}, "require_approval: it must be 'code_change'"),
        ({"background_approval_timeout": "soon"}, "'soon' is no duration"),
        ({"tiers": {"cloud_coding": "bigg"}}, 'Did you mean "big"'),
        ({"max_local_context": 1}, "global only"),
        ({"max_coding_jobs": 1}, "global only"),
        ({"tiers.local_fast": "big"}, "global only"),
        ({"agents": {"aider": {"max_instances": 2}}}, "global only"),
    ],
)
def test_a_bad_value_is_refused_by_name(patch, words):
    with pytest.raises(Refused, match=words):
        after((CLIENT, {"language": "auto"} | patch))


def test_a_newer_releases_key_and_a_model_that_has_left_the_config_are_passed_over():
    settings = effective_settings(
        CONFIG, {"/": {"telepathy": True, "tiers.cloud_coding": "gone"}}, CLIENT
    )
    assert settings.tiers.cloud_coding == "small"
