"""Erases a deleted task, or all the data of a removed client."""

from contextlib import suppress

from nats.js.errors import NotFoundError

from shunter.bus import subjects
from shunter.bus.backup_hold import wait_for_backup
from shunter.bus.log import Log
from shunter.bus.overwriting import ask_for_compaction
from shunter.bus.queries import Unavailable, ask
from shunter.bus.records import in_log
from shunter.bus.subjects import LaneId
from shunter.config.root import Config
from shunter.engine.handler import Delivery, Handler, RetryLater
from shunter.engine.journal import require_known
from shunter.stores.access.clients import Clients
from shunter.stores.access.keys import Keys
from shunter.stores.batches import Batches
from shunter.stores.conversations import Conversations
from shunter.stores.gpu_days import GpuDays
from shunter.stores.outbox import Outbox
from shunter.stores.responses import erase_responses
from shunter.stores.schedules import Schedules
from shunter.stores.settings_store import SettingsStore
from shunter_schemas import (
    ClientRemoved,
    DeleteEditsOf,
    DeleteMemoriesOf,
    Failure,
    ForgetCaches,
    ForgetClient,
    TaskDeleted,
)

from ..archive.archive import Archive
from .purging import Purger


class Erasure(Handler):
    def __init__(self, log: Log, config: Config, archive: Archive) -> None:
        self._log = log
        self._config = config
        self._archive = archive
        self._purger = Purger(log)

    async def handle(self, delivery: Delivery) -> None:
        client, task, _ = LaneId.of(delivery.subject)
        if not (entries := await in_log(self._log, client, task)):
            return
        if await self._purger.written() < entries[-1].seq:
            raise RetryLater(0.25)  # Or the writer would bring rows back.
        try:
            match require_known(await self._log.envelope(delivery)).data:
                case TaskDeleted() as deleted:
                    await self._erase_task(client, task, deleted)
                case ClientRemoved(name=name):
                    await self._erase_client(name)
        except Unavailable:
            raise RetryLater(1) from None

    async def _erase_client(self, client: str) -> None:
        js = self._log.js
        await Clients(js).remove(client)
        for key in await Keys(js).of(client):
            await Keys(js).revoke(client, key.id)
        for schedule in await Schedules(js).of(client):
            await Schedules(js).delete(client, schedule.id)
        await SettingsStore(js, self._config).erase(client)
        with suppress(NotFoundError):
            await js.delete_consumer(subjects.LOG, subjects.follower(client))
        await wait_for_backup(js)
        await Conversations(self._log).erase_all(client)
        await self._purger.purge_client(client)
        await self._archive.erase_client(client)
        await Outbox(self._log).erase(client)
        await erase_responses(self._log, client)
        await Batches(self._log).erase_client(client)
        await GpuDays(js).erase(client)
        await ask_for_compaction(js)
        await self._forget_caches(client, None)
        await ask(self._log.nc, ForgetClient(client=client))

    async def _erase_task(self, client: str, task: str, deleted: TaskDeleted) -> None:
        if deleted.conversation:
            await Conversations(self._log).erase_turn(client, deleted.conversation, task)
        if deleted.remembered:
            await ask(self._log.nc, DeleteMemoriesOf(client=client, task=task))
        if deleted.project:
            await wait_for_backup(self._log.js)
            await ask(self._log.nc, DeleteEditsOf(client=client, task=task))
        await self._forget_caches(client, task)
        await self._archive.erase((client, task))
        await Outbox(self._log).erase(client, task)
        await erase_responses(self._log, client, task)
        await self._purger.delete_resent(client, task)
        await ask_for_compaction(self._log.js)
        await self._purger.overwrite(client, task)  # Last, as this message goes with it.

    async def _forget_caches(self, client: str, scope: str | None) -> None:
        if self._config.saving_slots():
            await ask(self._log.nc, ForgetCaches(client=client, scope=scope))

    async def give_up(self, delivery: Delivery, failure: Failure) -> None:
        """Whoever asked sees that the task is still there."""
