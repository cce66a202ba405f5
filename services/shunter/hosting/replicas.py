"""The list of live replicas. Each renews a key that expires on the server, as a lease does."""

import asyncio
import math
import uuid
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import version
from itertools import count, takewhile

from nats import errors
from nats.aio.msg import Msg
from nats.js import JetStreamContext
from prometheus_client import generate_latest

from shunter.base.cancellation import stopping
from shunter.bus import subjects
from shunter.bus.leases import ExpiringKeys, replica_id
from shunter.bus.log import Log
from shunter_schemas import Replica

_FAREWELL_SECONDS = 1


class Presence:
    """Lists this process as a replica of the worker that writes to `log`."""

    def __init__(self, log: Log, seconds: float) -> None:
        self._log = log
        self._seconds = math.ceil(seconds)  # NATS counts a message's life in whole seconds.
        self._key = _key(log.source, uuid.uuid4().hex)
        self._me = Replica(
            id=replica_id(), version=version("shunter"), started_at=datetime.now(UTC)
        )

    async def announce(self) -> int | None:
        """Gives the key's revision, if NATS has taken it."""
        if not self._log.nc.is_connected:
            return None
        value = self._me.model_copy(update={"stalled": self._log.stalled}).model_dump_json()
        with self._log.writing():
            return await ExpiringKeys(self._log.js).put(self._key, value.encode(), self._seconds)

    async def keep_up(self) -> None:
        """Stay listed until cancelled, and then leave at once."""
        await self._log.nc.subscribe(subjects.METRICS, cb=self._tell_metrics)
        try:
            for turn in takewhile(lambda _: not stopping(), count(1)):
                await asyncio.sleep(self._seconds / 3)
                if (revision := await self.announce()) and turn % 3 == 0:
                    await ExpiringKeys(self._log.js).remove_overdue(revision, self._seconds)
        finally:
            if self._log.nc.is_connected:
                with suppress(errors.Error, TimeoutError):
                    async with asyncio.timeout(_FAREWELL_SECONDS):
                        await ExpiringKeys(self._log.js).remove(self._key)

    async def _tell_metrics(self, message: Msg) -> None:
        await message.respond(f"{self._log.source}/{self._me.id}\n".encode() + generate_latest())


async def replicas_of(js: JetStreamContext, worker: str) -> list[Replica]:
    """The oldest first."""
    found = await ExpiringKeys(js).values(_key(worker))
    return sorted(map(Replica.model_validate_json, found), key=lambda replica: replica.started_at)


async def has_replica(js: JetStreamContext, worker: str) -> bool:
    return await ExpiringKeys(js).has(_key(worker))


def _key(worker: str, replica: str = "*") -> str:
    return f"replica.{worker}.{replica}"
