"""Wires the llm worker."""

from shunter.runtime.consumer import Queue
from shunter.runtime.decisions import Decisions
from shunter.runtime.effects import Effects
from shunter.runtime.errors import SetupError
from shunter.runtime.log import Log
from shunter.runtime.prompts import Prompts
from shunter.runtime.service import Service
from shunter_schemas import LlmRequested

from . import models
from .calls import CallModel
from .routing import model_for


def handlers(
    log: Log, prompts: Prompts, model: models.Model
) -> dict[str, Decisions | Effects[LlmRequested]]:
    """The llm worker's queues, and the handler of each."""
    call_model = CallModel(log, prompts, model)
    cancels = call_model.cancels()
    return {"llm": Decisions(log, lambda _: cancels), "calls": Effects(log, call_model)}


async def wire(service: Service) -> None:
    config = service.config
    if missing := config.missing_keys():
        raise SetupError("\n".join(missing))
    name = model_for(config)
    prompts, model = Prompts(config.prompts_dir), await models.load(name, config.models[name])
    for queue, handler in handlers(service.log, prompts, model).items():
        service.consume(Queue.of_events(queue), handler)
