"""Posts events to outside services: each is copied to an outbox, and sent from there."""

import httpx2

from shunter.base.errors import SetupError
from shunter.bus import subjects
from shunter.bus.consumers import consumers_of
from shunter.engine.consumer import Queue
from shunter.hosting.service import Service

from ..index import Index
from . import notifications
from .collector import Collector, queues_for
from .sender import Sender


async def wire(service: Service, index: Index) -> None:
    config, log, wanted = service.config, service.log, set()
    if service.read_only:
        return
    if missing := config.missing_webhook_secrets():
        raise SetupError("\n".join(missing))
    if config.recipients:
        service.consume(notifications.QUEUE, notifications.NotificationCollector(log, config))
        wanted.add(notifications.QUEUE.name)
    if config.receivers or config.recipients:
        http = httpx2.AsyncClient(limits=httpx2.Limits(max_connections=None), timeout=None)
        sender = Sender(log, config, index, await service.resources.enter_async_context(http))
        service.keep_running(sender.run)
        for client, receiver in config.receivers.items():
            for queue in queues_for(client, receiver):
                service.consume(queue, Collector(log, index, client, sender.wake))
                wanted.add(queue.name)
    names = {each.name for each in await consumers_of(log.js, subjects.LOG)} - wanted
    unwanted = (name for name in names if name.startswith(subjects.WEBHOOK_PREFIX))
    await service.drop(*(Queue(name, subjects.LOG, "") for name in unwanted))
