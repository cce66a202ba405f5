"""Settings in layers: the defaults, the config, and then global, client and project overrides."""

from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any, Literal, NamedTuple, TypeAlias

from pydantic import Field, ValidationError

from shunter.base.errors import Invalid, suggest
from shunter.base.parsing import cause_of
from shunter_schemas import Id, Json, Setting
from shunter_schemas.settings import Consent

from .coding import AgentSettings
from .models import TIERS, Tiers
from .root import Config, Settings
from .section import Dollars

Level: TypeAlias = Literal["global", "client", "project"]
Overrides: TypeAlias = Mapping[str, Json]
"""For each scope's name, its values by dotted key."""

# These describe the machines, which all clients share.
_GLOBAL_ONLY = ("max_local_context", "max_coding_jobs", "tiers.local_*", "agents.*.max_instances")
_BUDGET = "monthly_budget_usd"
CLOUD_CONSENT = "cloud_consent"


class Scope(NamedTuple):
    client: str | None = None
    project: str | None = None

    @property
    def layers(self) -> dict[Level, str]:
        """The names of the scopes that bear on this one, the widest first."""
        layers: dict[Level, str] = {"global": "/"}
        if self.client:
            layers["client"] = f"/{self.client}"
            if self.project:
                layers["project"] = f"/{self.client}/{self.project}"
        return layers

    @property
    def name(self) -> str:
        return [*self.layers.values()][-1]


class Overridable(Settings):
    cloud_consent: Consent | None = None
    """A standing answer. It is not inherited: a client's is for its tasks without a project."""
    tiers: Tiers = Tiers()
    agents: dict[Id, AgentSettings] = Field(default_factory=dict)


class EffectiveSettings(Overridable):
    """The settings of a client, or of one of its projects, with all overrides applied."""

    project_budget_usd: Dollars | None = None
    """A project's budget is a share of its client's, and never a way round it."""


def effective_settings(config: Config, overrides: Overrides, scope: Scope) -> EffectiveSettings:
    values = _configured(config)
    for level, key, value in _overriding(config, overrides, scope):
        values["project_budget_usd" if (level, key) == ("project", _BUDGET) else key] = value
    return EffectiveSettings.model_validate(_nested(values))


def explain(config: Config, overrides: Overrides, scope: Scope) -> list[Setting]:
    """Every setting, with where its value comes from."""
    values = _configured(config)
    sources: dict[str, Any] = dict.fromkeys(values, "config")
    for level, key, value in _overriding(config, overrides, scope):
        values[key], sources[key] = value, level
    whole = dotted(Overridable.model_validate(_nested(values)).model_dump(mode="json"))
    return [
        Setting(
            key=key,
            value=value,
            source=sources.get(key, "default"),
            global_only=_is_global_only(key),
        )
        for key, value in whole.items()
    ]


def changed(config: Config, overrides: Overrides, scope: Scope, patch: Json) -> Overrides:
    """The overrides after a patch, in which None removes one. Any fault refuses all of it."""
    changes = dotted(patch)
    if problems := {key: p for key in changes if (p := _problem(config, scope, key, changes))}:
        raise Invalid.at_fields(problems)
    values = {**overrides.get(scope.name, {}), **changes}
    return {**overrides, scope.name: {k: v for k, v in values.items() if v is not None}}


def _problem(config: Config, scope: Scope, key: str, changes: Json) -> str | None:
    if not _is_known(key):
        return f"there is no such setting. {suggest(key, _keys(key))}"
    if (value := changes[key]) is None:
        return None
    if scope.client and _is_global_only(key):
        return "this limit of the infrastructure is global only."
    if key == CLOUD_CONSENT and not scope.client:
        return 'it is for one client or project. For all, set "cloud".'
    try:
        Overridable.model_validate(_nested({key: value}))
    except ValidationError as error:
        return cause_of(error.errors()[0])
    if key.startswith("tiers."):
        return _problem_with_tier(config, key, value)
    if fnmatchcase(key, "agents.*model"):
        return config.problem_with_model(key.split(".")[1], value)
    return None


def _problem_with_tier(config: Config, key: str, model: str) -> str | None:
    if model not in config.models:
        return f'there is no model "{model}". {suggest(model, config.models)}'
    return config.problem_with_tier(key.removeprefix("tiers."), model)


def _overriding(
    config: Config, overrides: Overrides, scope: Scope
) -> Iterator[tuple[Level, str, Any]]:
    """A newer release's key, or a model that can no longer have its tier, is passed over."""
    for level, name in scope.layers.items():
        for key, value in overrides.get(name, {}).items():
            if key == CLOUD_CONSENT and name != scope.name:
                continue
            if _is_known(key) and not (
                key.startswith("tiers.") and _problem_with_tier(config, key, value)
            ):
                yield level, key, value


def _configured(config: Config) -> Json:
    tiers = config.tiers.model_dump(exclude_none=True)
    agents = {
        name: {"enabled": True}
        | agent.model_dump(include=set(AgentSettings.model_fields), exclude_unset=True)
        for name, agent in config.coding.agents.items()
    }
    tables = {"tiers": tiers, "agents": agents}
    return dotted(config.settings.model_dump(exclude_unset=True) | tables)


def _keys(like: str) -> list[str]:
    agent = like.split(".")[1] if like.startswith("agents.") else "NAME"
    return [
        *Settings.model_fields,
        CLOUD_CONSENT,
        *(f"tiers.{tier}" for tier in TIERS),
        *(f"agents.{agent}.{key}" for key in AgentSettings.model_fields),
    ]


def _is_known(key: str) -> bool:
    return key in _keys(key)


def _is_global_only(key: str) -> bool:
    return any(fnmatchcase(key, pattern) for pattern in _GLOBAL_ONLY)


def dotted(nested: Json) -> Json:
    flat: Json = {}
    for key, value in nested.items():
        if isinstance(value, dict) and key not in Settings.model_fields:
            flat |= {f"{key}.{inner}": each for inner, each in dotted(value).items()}
        else:
            flat[key] = value
    return flat


def _nested(flat: Json) -> Json:
    nested: Json = {}
    for key, value in flat.items():
        *tables, last = key.split(".")
        table = nested
        for name in tables:
            table = table.setdefault(name, {})
        table[last] = value
    return nested
