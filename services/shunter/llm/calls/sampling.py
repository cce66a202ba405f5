"""The sampling settings that a model's config gives to a call that sets none."""

from shunter.config.models import ModelConfig
from shunter_schemas import Sampling

from ..catalog.models import Model


async def with_defaults(asked: Sampling, model: Model, config: ModelConfig) -> Sampling:
    """A model that can't think is not asked to, as its server would refuse the call."""
    think = config.think if asked.think is None else asked.think
    if think and await model.lacks("thinking"):
        think = None
    temperature = config.temperature if asked.temperature is None else asked.temperature
    return asked.model_copy(update={"think": think, "temperature": temperature})
