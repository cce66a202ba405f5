import pytest

from shunter.base.errors import SetupError
from shunter.config.root import Config
from shunter.local import agents


@pytest.mark.parametrize(
    ("name", "table", "runner", "fix"),
    [
        ("openhands", {}, "bubblewrap", "Run `shunter agent install openhands`"),
        ("aider", {"toolchains": ["/no/such"]}, "bubblewrap", "There is no folder /no/such"),
        ("junie", {}, "bubblewrap", "Set coding.agents.junie.network = true"),
        ("junie", {"network": True}, "bubblewrap", "Set coding.agents.junie.api_key_env"),
        ("jules", {"api_key_env": "UNSET_KEY"}, "bubblewrap", "UNSET_KEY, is not set"),
        ("aider", {}, "kubernetes", "Set coding.agents.aider.image"),
        ("junie", {"network": True, "image": "i"}, "kubernetes", "Set coding.agents.junie.secret"),
    ],
)
def test_an_agent_that_is_not_ready_says_the_fix(name, table, runner, fix, monkeypatch, tmp_path):
    monkeypatch.setenv("SHUNTER_CACHE_DIR", str(tmp_path))
    (found,) = agents.readiness(Config(coding={"runner": runner, "agents": {name: table}}))
    assert not found.ready
    assert fix in found.detail


def test_what_cant_be_installed_is_refused_with_the_way_to_get_it():
    with pytest.raises(SetupError, match='Did you mean "aider"'):
        agents.kind_of(Config(), "aidr")
    with pytest.raises(SetupError, match="JetBrains"):
        agents.install("junie", print)


def test_an_agent_that_cannot_work_in_its_models_context_is_not_ready():
    models = {"m": {"id": "ollama/m", "context": 16384}}
    config = Config(models=models, coding={"agents": {"claude-code": {"model": "m"}}})
    (found,) = agents.readiness(config)
    assert (found.ready, "needs a context of 32768" in found.detail) == (False, True)
