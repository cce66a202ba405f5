"""Erases a deleted task from the tables and the log."""

from shunter.runtime.asking import Unavailable
from shunter.runtime.handler import Delivery, Handler, Later
from shunter.runtime.log import Log
from shunter.runtime.records import in_log
from shunter.runtime.subjects import LaneId
from shunter_schemas import Failure

from .archive import Archive
from .purging import Leaving, Purger


class Erasure(Handler):
    def __init__(self, log: Log, archive: Archive) -> None:
        self._log = log
        self._archive = archive
        self._purger = Purger(log)

    async def handle(self, delivery: Delivery) -> None:
        client, task, _ = LaneId.of(delivery.subject)
        if not (entries := await in_log(self._log, client, task)):
            return
        if await self._purger.written() < entries[-1].seq:
            raise Later(0.25)  # Or the writer would bring rows back.
        try:
            await self._archive.erase(client, task)
        except Unavailable:
            raise Later(1) from None
        await self._purger.purge([Leaving.of(entries)])  # Last, as this message goes with it.

    async def give_up(self, delivery: Delivery, failure: Failure) -> None:
        """Whoever asked sees that the task is still there."""
