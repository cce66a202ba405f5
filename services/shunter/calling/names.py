"""Finds the model that a caller means by a name."""

from collections.abc import Iterable

from shunter.config.models import ollama_name
from shunter_schemas import ModelView


def model_named(name: str, models: Iterable[ModelView]) -> ModelView | None:
    """A name from the config comes before one that a server has for a model."""
    for model in sorted(models, key=lambda model: model.name != name):
        if name == model.name or model.served_name in (name, ollama_name(name)):
            return model
    return None
