"""Gives each open batch to one gateway, and erases the files whose time is over."""

import asyncio
from collections import Counter
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

import structlog

from shunter.base.cancellation import stop, stopping
from shunter.bus.leases import Lease
from shunter.stores.batches import Batches, StoredBatch, StoredFile

from ..context import GatewayContext
from .run import BatchRun

_BATCHES_AT_ONCE = 4
"""For each client. Its later batches wait."""
_PAUSE_AFTER_AN_ERROR = 1

logger = structlog.get_logger()


class BatchRunner:
    """Every gateway follows the records. A lease decides which of them acts on one."""

    def __init__(self, link: GatewayContext) -> None:
        self._link = link
        self._store = Batches(link.log)
        self._records: dict[str, StoredFile | StoredBatch] = {}
        self._jobs: dict[str, asyncio.Task[None]] = {}
        self._news = asyncio.Event()
        self._is_retired = False

    def look_now(self) -> None:
        self._news.set()

    def retire(self) -> None:
        """Leave the batches to other gateways, as this one is about to stop."""
        self._is_retired = True
        self._news.set()

    async def run(self) -> None:
        revision = 0
        try:
            while not (stopping() or self._is_retired):
                self._news.clear()
                changed, revision = await self._store.changes(revision)
                self._records |= {record.key: record for record in changed}
                self._start_jobs()
                waking = asyncio.create_task(self._news.wait())
                try:
                    await asyncio.wait([waking], timeout=self._link.config.tuning.batch_look)
                finally:
                    waking.cancel()
        finally:
            await stop(*self._jobs.values())

    def _start_jobs(self) -> None:
        self._jobs = {key: job for key, job in self._jobs.items() if not job.done()}
        batches = [r for r in self._records.values() if isinstance(r, StoredBatch)]
        open_batches = sorted((b for b in batches if b.view.is_open), key=lambda b: b.number)
        started: Counter[str] = Counter()
        for batch in open_batches:
            started[batch.client] += 1
            if started[batch.client] <= _BATCHES_AT_ONCE or batch.view.status == "cancelling":
                self._start(f"run.{batch.key}", partial(self._run, batch))
        in_use = {batch.view.input_file_id for batch in open_batches}
        for record in self._records.values():
            if record.is_expired and record.view.id not in in_use:
                self._start(f"erase.{record.key}", partial(self._erase, record))

    def _start(self, name: str, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        if name not in self._jobs:
            self._jobs[name] = asyncio.create_task(self._under_lease(name, work))

    async def _under_lease(self, name: str, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        try:
            await Lease(self._link.log.js, name, self._link.config.takeover_seconds).run_once(work)
        except Exception:  # Another writer, as after a stall. The next look starts it again.
            logger.exception("batch.interrupted", job=name)
            await asyncio.sleep(_PAUSE_AFTER_AN_ERROR)

    async def _run(self, batch: StoredBatch) -> None:
        await BatchRun(self._link, batch).run()
        if await self._store.batch(batch.client, batch.view.id) is None:
            self._records.pop(batch.key, None)
        self.look_now()

    async def _erase(self, record: StoredFile | StoredBatch) -> None:
        await self._store.erase(record)
        self._records.pop(record.key, None)
