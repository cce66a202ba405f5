"""Which model serves a call."""

from shunter.runtime.config import Config, Tiers
from shunter.runtime.errors import SetupError

TIERS = tuple(Tiers.model_fields)


def model_for(config: Config, tier: str = "local_standard") -> str:
    """The tier's model. A tier that isn't set falls back to the nearest one, local before cloud."""

    def distance(other: str) -> tuple[bool, int]:
        crosses = other.startswith("cloud") != tier.startswith("cloud")
        return crosses, abs(TIERS.index(other) - TIERS.index(tier))

    chosen: dict[str, str] = {other: name for other, name in config.tiers if name}
    if chosen:
        return chosen[min(chosen, key=distance)]
    if not config.models:
        raise SetupError("No model is configured. Add a [models.NAME] table, or use `shunter up`.")
    return next(iter(config.models))
