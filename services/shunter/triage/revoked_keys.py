"""Cancels the tasks of keys that are revoked or have expired.

Every replica does, as a second cancel changes nothing.
"""

import asyncio
import time
from collections.abc import Collection

import structlog

from shunter.base.cancellation import stopping
from shunter.bus.log import Log
from shunter.bus.queries import Unavailable
from shunter.bus.retired import Retired
from shunter.intake.cancelling import cancel_tasks_of
from shunter.stores.access.keys import Keys
from shunter_schemas import KeyView, Principal

_SETTLING_SECONDS = 30
"""By then, a request that was let in just before the key's end has made its task."""

logger = structlog.get_logger()


class RevokedKeys:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._keys = Keys(log.js)
        self._revision = 0
        self._watched: dict[str, KeyView] = {}
        self._dead_since: dict[str, float] = {}
        self._scanned = 0
        """The place in the log up to which no task of the dead keys is open."""

    async def run(self) -> None:
        while not stopping():
            try:
                await self._tick()
            except (Unavailable, Retired) as error:
                logger.warning("revocation.delayed", error=str(error))
            await asyncio.sleep(self._log.tuning.revocation_check)

    async def _tick(self) -> None:
        for version in await self._keys.changes(after=self._revision):
            self._revision = version.revision
            self._watched[version.key.id] = version.key
            if version.work_stopped:
                del self._watched[version.key.id]
                self._dead_since.pop(version.key.id, None)
        now = time.monotonic()
        dead = [key for key in self._watched.values() if not key.works]
        if not dead:
            return
        for key in dead:
            if key.id not in self._dead_since:
                self._dead_since[key.id], self._scanned = now, 0
        end = await self._log.end()
        for client in {key.client or "*" for key in dead}:
            await self._cancel_tasks(client, {key.id for key in dead})
        self._scanned = end
        for key in dead:
            if now - self._dead_since[key.id] > _SETTLING_SECONDS:
                await self._keys.note_work_stopped(key)

    async def _cancel_tasks(self, client: str, keys: Collection[str]) -> None:
        def is_dead(caller: Principal) -> bool:
            return caller.key in keys

        for task in await cancel_tasks_of(self._log, client, is_dead, self._scanned):
            logger.info("revocation.cancelled", task=task)
