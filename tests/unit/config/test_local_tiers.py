"""Routing sends text to a local tier unasked, so only the user's own machines can have one."""

import pytest
from pydantic import ValidationError

from shunter.base.errors import Invalid
from shunter.config.root import Config
from shunter.config.settings import Scope, changed, effective_settings

PRICED = {"usd_per_million_input": 1, "usd_per_million_output": 2}


def config_with(table):
    return Config(models={"m": table}, tiers={"local_standard": "m"})


@pytest.mark.parametrize(
    "table",
    [
        {"id": "anthropic/claude-sonnet-4-5"},
        {"id": "anthropic/claude-sonnet-4-5", "remote": False},
        {"id": "openai/m", "api_base": "https://api.example.com/v1"},
        {"id": "openai/m", "api_base": "http://127.0.0.1:4000/v1", **PRICED},
        {"id": "ollama/m", "api_base": "https://ollama.com"},
    ],
)
def test_a_model_with_a_sign_of_the_cloud_is_refused(table):
    with pytest.raises(ValidationError, match="Give it a cloud tier"):
        config_with(table)


@pytest.mark.parametrize(
    "table",
    [
        {"id": "ollama/m"},
        {"id": "openai/m", "api_base": "http://192.168.1.9:8000/v1"},
        {"id": "openai/m", "api_base": "http://tower.lan:8000/v1"},
        {"id": "openai/m", "api_base": "https://gpu.example.com/v1", "remote": False, **PRICED},
    ],
)
def test_the_users_own_server_is_taken(table):
    assert config_with(table).runs_locally("m")


def test_a_setting_cannot_make_a_cloud_model_local_and_a_stored_one_is_passed_over():
    config = Config(models={"own": {"id": "ollama/m"}, "far": {"id": "openai/gpt-4o"}})
    with pytest.raises(Invalid, match="runs in the cloud"):
        changed(config, {}, Scope(), {"tiers.local_fast": "far"})
    stored = {"/": {"tiers.local_fast": "far", "tiers.local_large": "own"}}
    tiers = effective_settings(config, stored, Scope()).tiers
    assert (tiers.local_fast, tiers.local_large) == (None, "own")
