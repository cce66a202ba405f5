"""Traces, derived from the log. Nothing of this runs, or is imported, unless they are wanted."""

from shunter.bus import subjects
from shunter.bus.milestones import CLOSING
from shunter.engine.consumer import Consumer, Queue
from shunter.hosting.service import Service
from shunter_schemas import PLAN, LlmCompleted, LlmFailed

_SLOTS = 8

ENDINGS = Queue(
    "ailog-traces",
    subjects.LOG,
    (
        *(subjects.events(lane=PLAN.lane, type=type) for type in sorted(CLOSING)),
        # No lane waits for a call that came through a model endpoint.
        *(subjects.events(type=t.type, queue=subjects.NOBODY) for t in (LlmCompleted, LlmFailed)),
    ),
    from_now=True,
)


async def wire(service: Service) -> None:
    config, log = service.config, service.log
    if service.read_only:
        return
    if config.otlp_endpoint is None:
        await service.drop(ENDINGS)
        return

    from .export import Export

    export = Export(log, config.otlp_endpoint, with_content=config.trace_content)
    service.resources.callback(export.close)
    # Not by `consume`: the worker is ready even while the collector is down.
    consumer = Consumer(log, config, ENDINGS, export, _SLOTS)
    await consumer.declare()
    service.keep_running(consumer.run)
