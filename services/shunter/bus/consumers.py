"""Lists a stream's durable consumers."""

from functools import partial

from nats.js import JetStreamContext, api

from .connection import retry_on_outage

_PAGE = 256  # How many NATS lists at a time.


async def consumers_of(js: JetStreamContext, stream: str) -> list[api.ConsumerInfo]:
    found: list[api.ConsumerInfo] = []
    while True:
        found += (page := await retry_on_outage(partial(js.consumers_info, stream, len(found))))
        if len(page) < _PAGE:
            return [consumer for consumer in found if consumer.config.durable_name]
