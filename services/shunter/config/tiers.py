"""Each model's tier, and whether it runs locally."""

import json
import sys
from collections.abc import Iterable
from functools import cache
from importlib.metadata import distribution

from shunter.base.errors import SetupError
from shunter_schemas import Json

from .models import IN_PROCESS, TIERS, ModelConfig
from .root import Config
from .settings import EffectiveSettings

LOCAL_TIMEOUT, CLOUD_TIMEOUT = 300, 120
_LITELLMS_TABLE = "litellm/model_prices_and_context_window_backup.json"


def tiers_of(config: Config) -> dict[str, str]:
    """The model of each tier that is set. With none set, the first model has the only one."""
    if chosen := {tier: name for tier, name in config.tiers if name}:
        return chosen
    if not config.models:
        raise SetupError(
            "No model is configured. Add [servers.NAME] or [models.NAME], or use `shunter up`."
        )
    first = next(iter(config.models))
    return {"local_standard" if config.runs_locally(first) else "cloud_reasoning": first}


def is_local(tier: str | None) -> bool:
    return tier is not None and tier.startswith("local")


def nearest(tier: str, among: Iterable[str]) -> str:
    """A tier that isn't set falls back to the nearest one, on its own side if it can."""

    def distance(other: str) -> tuple[bool, int]:
        return is_local(other) != is_local(tier), abs(TIERS.index(other) - TIERS.index(tier))

    return min(among, key=distance)


def context_for(config: Config, settings: EffectiveSettings, named: str | None) -> int:
    """The size that a prompt may reach before routing would need a more expensive model."""
    usual = settings.max_local_context
    if not config.models:
        first = next(iter(config.servers.values()), None)
        return min((first and first.model(named or "any").task_context) or usual, usual)
    tiers = _tiers(config, settings)
    if named in TIERS:
        named = tiers[nearest(named, tiers)]
    if named in config.models:
        return context_of(config.models[named]) or usual
    local = [name for tier, name in tiers.items() if is_local(tier)]
    if local and settings.model_preference != "quality":
        return min(max(config.models[name].task_context or usual for name in local), usual)
    cloud = [name for name in tiers.values() if name not in local] or local
    return min(context_of(config.models[name]) or usual for name in cloud)


def largest_context(config: Config, settings: EffectiveSettings, named: str | None) -> int:
    """The same, with the cloud if routing may turn to it. An unknown context holds anything."""
    own = context_for(config, settings, named)
    stays = named or settings.cloud == "never" or settings.model_preference == "economy"
    tiers = _tiers(config, settings) if config.models and not stays else {}
    cloud = (config.models[name] for tier, name in tiers.items() if not is_local(tier))
    return max([own, *(context_of(model) or sys.maxsize for model in cloud)])


def _tiers(config: Config, settings: EffectiveSettings) -> dict[str, str]:
    return tiers_of(config) | settings.tiers.model_dump(exclude_none=True)


def context_of(model: ModelConfig) -> int | None:
    own_server = model.on_own_server or (model.api_base and model.id.startswith("openai/"))
    if model.task_context or own_server or model.id.startswith(IN_PROCESS):
        return model.task_context
    size = listed_in_litellm(model.id).get("max_input_tokens")
    return size if isinstance(size, int) else None


def listed_in_litellm(id: str) -> Json:
    table = _litellms_table()
    return table.get(id) or table.get(id.partition("/")[2]) or {}


@cache
def _litellms_table() -> dict[str, Json]:
    """The columns that we use, without litellm's import, which takes seconds."""
    rows = json.loads(distribution("litellm").locate_file(_LITELLMS_TABLE).read_text())
    columns = ("max_input_tokens", "supports_adaptive_thinking")
    return {id: {name: row.get(name) for name in columns} for id, row in rows.items()}


def timeout_of(config: Config, name: str) -> float:
    """A local server may have to load its model, and reads a long prompt slowly."""
    usual = LOCAL_TIMEOUT if config.runs_locally(name) else CLOUD_TIMEOUT
    return config.models[name].timeout or usual
