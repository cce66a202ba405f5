"""Which replicas are alive. Each renews a key that expires on the server, as a lease does."""

import asyncio
import math
import uuid
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version

from nats import errors
from nats.js import JetStreamContext
from nats.js.errors import NotFoundError

from shunter_schemas import Replica

from . import streams
from .buckets import Bucket
from .connection import persist
from .effects import REPLICA
from .log import Log
from .stopping import stopping

_FAREWELL_SECONDS = 1


class Presence:
    """Lists this process as a replica of the worker that writes to `log`."""

    def __init__(self, log: Log, seconds: float) -> None:
        self._log = log
        self._seconds = math.ceil(seconds)  # NATS counts a message's life in whole seconds.
        self._key = _key(log.source, uuid.uuid4().hex)
        me = Replica(id=REPLICA, version=version("shunter"), started_at=datetime.now(UTC))
        self._value = me.model_dump_json().encode()

    async def announce(self) -> None:
        if self._log.nc.is_connected:
            with suppress(errors.Error, TimeoutError):
                subject = f"$KV.{streams.LEASES}.{self._key}"
                await self._log.js.publish(subject, self._value, msg_ttl=self._seconds)

    async def keep_up(self) -> None:
        """Stay listed until cancelled, and then leave at once."""
        try:
            while not stopping():
                await asyncio.sleep(self._seconds / 3)
                await self.announce()
        finally:
            if self._log.nc.is_connected:
                with suppress(errors.Error, TimeoutError):
                    async with asyncio.timeout(_FAREWELL_SECONDS):
                        await Bucket(self._log.js, streams.LEASES).purge(self._key, None)


async def replicas_of(js: JetStreamContext, worker: str) -> list[Replica]:
    """The oldest first."""
    # A key that is renewed during the listing comes twice.
    found = {key: value for key, _, value in await Bucket(js, streams.LEASES).changes(_key(worker))}
    return sorted(map(Replica.model_validate_json, found.values()), key=lambda r: r.started_at)


async def has_replica(js: JetStreamContext, worker: str) -> bool:
    subject = f"$KV.{streams.LEASES}.{_key(worker)}"
    try:
        await persist(partial(js.get_msg, f"KV_{streams.LEASES}", 1, subject, next=True))
    except NotFoundError:
        return False
    return True


def _key(worker: str, replica: str = "*") -> str:
    return f"replica.{worker}.{replica}"
