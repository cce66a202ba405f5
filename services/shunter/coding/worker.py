"""Wires the coding worker."""

from shunter.config.root import Config
from shunter.engine.consumer import Queue
from shunter.engine.decisions import Decisions
from shunter.engine.effects import Effects
from shunter.hosting.service import Service
from shunter.prompting.prompt_files import load_prompts

from .attempt import Services
from .commands import RunCommand
from .decide import ENTRANCE, resume
from .jobs import RunJob
from .runners.base import Runner
from .runners.bubblewrap import Bubblewrap
from .runners.local import Unsandboxed


def runner_of(config: Config) -> Runner:
    if config.coding.runner == "kubernetes":
        from .runners.kubernetes import Kubernetes  # Its client takes a second to import.

        return Kubernetes(config)
    return Bubblewrap(config) if config.coding.runner == "bubblewrap" else Unsandboxed(config)


async def wire(service: Service) -> None:
    config, log, runner = service.config, service.log, runner_of(service.config)
    service.resources.push_async_callback(runner.close)
    jobs = RunJob(services := Services(log, config, load_prompts(config.prompts_dir), runner))
    decisions = jobs.decisions(resume)
    service.consume(Queue.of_events("coding"), Decisions(log, lambda *_: decisions))
    service.consume(Queue.of_events(ENTRANCE), Effects(log, jobs))
    service.consume(Queue.of_events("commands"), Effects(log, RunCommand(services)))
