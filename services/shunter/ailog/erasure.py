"""Erases a deleted task from its conversation, the memory, the tables and the log."""

from shunter.bus import streams
from shunter.bus.bodies import Bodies
from shunter.bus.log import Log
from shunter.bus.queries import Unavailable, ask
from shunter.bus.records import in_log
from shunter.bus.subjects import LaneId
from shunter.engine.handler import Delivery, Handler, RetryLater
from shunter.engine.journal import require_known
from shunter.stores.conversations import Conversations
from shunter_schemas import DeleteMemoriesOf, Failure, TaskDeleted

from .archive import Archive
from .purging import Purger, ScopeToPurge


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
            raise RetryLater(0.25)  # Or the writer would bring rows back.
        deleted = require_known(await self._log.envelope(delivery)).data
        assert isinstance(deleted, TaskDeleted)
        if deleted.conversation:
            await Conversations(self._log).erase_turn(client, deleted.conversation, task)
        try:
            if deleted.remembered:
                await ask(self._log.nc, DeleteMemoriesOf(client=client, task=task))
            await self._archive.erase((client, task))
        except Unavailable:
            raise RetryLater(1) from None
        # A writer that died before its append has left a body to which no event refers.
        bodies = await Bodies(self._log.nc, streams.BODIES).names_in(f"{client}/{task}")
        # Last, as this message goes with it.
        await self._purger.purge([ScopeToPurge.of(entries)._replace(bodies=bodies)])

    async def give_up(self, delivery: Delivery, failure: Failure) -> None:
        """Whoever asked sees that the task is still there."""
