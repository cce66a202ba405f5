"""Runs one batch from wherever it stands, in the gateway that holds its lease."""

import asyncio
import codecs
import json
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import IO

from redis import RedisError

from shunter.base.cancellation import stop
from shunter.bus.queries import Unavailable, ask
from shunter.config.models import ollama_name
from shunter.stores.access.keys import Keys
from shunter.stores.batches import Batches, StoredBatch, StoredFile
from shunter.stores.notifications import Notification, notify
from shunter_schemas import BadLine, BadLines, BatchLine, FileView, KeyView, ListGpus

from ..auth.identity import usable_key
from ..context import GatewayContext
from ..models.calls import Caller
from .lines import answer
from .plan import Plan, plan_of
from .results import Results

_MODELS_AT_ONCE = 8
_USUAL_WINDOW, _LARGEST_WINDOW = 8, 120
"""A model's open lines, if it has no queue. Beyond the largest, calls would go by the log."""


class BatchRun:
    """All of a batch's models get lines at once, and each GPU's queue keeps to the loaded one."""

    def __init__(self, link: GatewayContext, batch: StoredBatch) -> None:
        self._link = link
        self._batch = batch
        self._store = Batches(link.log)
        self._caller = Caller(
            link=link,
            client=batch.client,
            priority="background",
            agent=batch.agent,
            project=batch.project,
            traceparent=None,
            headers={},
            principal=batch.owner,
            textless=batch.textless,
        )
        self._key: KeyView | None = None
        self._slots: dict[str, int] = {}
        self._turns = asyncio.Semaphore(_MODELS_AT_ONCE)

    async def run(self) -> None:
        """Returns once the batch is closed. Raises OtherWriter."""
        if await self._may_go_on():
            working = asyncio.create_task(self._work())
            try:
                while not working.done():
                    await asyncio.wait([working], timeout=self._link.config.tuning.batch_look)
                    if not (working.done() or await self._may_go_on()):
                        break
                else:
                    working.result()
            finally:
                await stop(working)
        await self._close()

    async def _may_go_on(self) -> bool:
        """Take in what may have changed: the batch, its key, its settings and the models' slots."""
        link, batch = self._link, self._batch
        current = await self._store.batch(batch.client, batch.view.id)
        if current is None or current.view.status not in ("validating", "in_progress"):
            return False
        client = await link.admission.clients.find(batch.client)
        if batch.owner.key:
            self._key = await usable_key(link, await Keys(link.log.js).find(batch.owner.key))
        if not (client and client.enabled) or (batch.owner.key and self._key is None):
            await self._store.cancel(batch)
            return False
        settings = await link.admission.settings.of(batch.client, batch.project)
        self._caller = replace(self._caller, textless=batch.textless or not settings.log_call_text)
        with suppress(Unavailable):
            gpus = await ask(link.log.nc, ListGpus(client=batch.client, brief=True))
            models = (model for gpu in gpus.items for model in gpu.models)
            self._slots = {name: model.slots for model in models for name in model.models}
        return True

    async def _work(self) -> None:
        with tempfile.TemporaryFile() as file:
            plan = await self._read_plan(file)
            if plan.faults:
                faults = BadLines(data=tuple(plan.faults))
                await self._tell("failed", "A batch was not run, as its file has faults.")
                await self._update(status="failed", failed_at=int(time.time()), errors=faults)
                return
            results = Results(self._store.contents, self._batch, plan.total)
            await results.read_earlier()
            began = self._batch.view.in_progress_at or int(time.time())
            await self._update(
                status="in_progress", in_progress_at=began, request_counts=results.counts
            )
            async with asyncio.TaskGroup() as tasks:
                for model, numbers in plan.order.items():
                    left = [number for number in numbers if number not in results.answered]
                    tasks.create_task(self._run_model(model, left, plan, file, results))

    async def _read_plan(self, file: IO[bytes]) -> Plan:
        """Copies the input to the file, in UTF-8."""
        stored = await self._store.file(self._batch.client, self._batch.view.input_file_id)
        decoder, size = None, 0
        if stored:
            async for piece in self._store.contents.pieces(stored.name):
                encoding = json.detect_encoding(piece.payload)
                errors = "surrogateescape" if encoding.startswith("utf-8") else "replace"
                decoder = decoder or codecs.getincrementaldecoder(encoding)(errors)
                file.write(decoder.decode(piece.payload).encode(errors="surrogateescape"))
                size += len(piece.payload)
        if stored is None or size != stored.view.bytes:
            return Plan(faults=[BadLine(code="file_deleted", message="Its file has been deleted.")])
        return await asyncio.to_thread(plan_of, file)

    async def _run_model(
        self, model: str, numbers: Sequence[int], plan: Plan, file: IO[bytes], results: Results
    ) -> None:
        async def run_line(number: int, *, is_followed: bool) -> None:
            view = self._batch.view
            line = BatchLine(id=view.id, line=number, is_followed=is_followed)
            caller = replace(self._caller, batch=line)
            result = await answer(caller, view.id, plan.line(file, number, view.endpoint))
            await results.add(number, *result)

        running: set[asyncio.Task[None]] = set()
        async with self._turns, asyncio.TaskGroup() as tasks:
            for place, number in enumerate(numbers):
                while len(running) >= (window := self._window(model)):
                    _, running = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
                await self._keep_to_rate_limit()
                is_followed = place + window < len(numbers)
                running.add(tasks.create_task(run_line(number, is_followed=is_followed)))

    def _window(self, model: str) -> int:
        """Some more lines than slots, so that one waits whenever a slot is free."""
        slots = self._slots.get(model) or self._slots.get(ollama_name(model))
        return min(slots + max(slots // 2, 2), _LARGEST_WINDOW) if slots else _USUAL_WINDOW

    async def _keep_to_rate_limit(self) -> None:
        key, limits = self._key, self._link.rate_limits
        while key and key.requests_per_minute:
            wait: float | None = 1
            if limits:
                with suppress(RedisError):
                    wait = await limits.take(f"key:{key.id}", key.requests_per_minute)
            if not wait:
                return
            await asyncio.sleep(wait)

    async def _update(self, **view: object) -> None:
        """A cancel that came meanwhile stands."""

        def runs(current: StoredBatch) -> bool:
            return current.view.status in ("validating", "in_progress")

        await self._store.update(self._batch, runs, **view)

    async def _tell(self, status: str, sentence: str) -> None:
        """This comes before the batch is closed, so that no crash loses it."""
        batch, link = self._batch, self._link
        about = batch.client, batch.view.id, f"batch.{status}"
        told = Notification("batches", *about, sentence, "running", batch.view.filename)
        await notify(link.log, link.config, told)

    async def _close(self) -> None:
        """The results are read again, as a write that was stopped may or may not be stored."""
        batch = await self._store.batch(self._batch.client, self._batch.view.id)
        if batch is None:
            await self._store.contents.erase(self._batch.results("*"))  # Its client is removed.
        if batch is None or not batch.view.is_open:
            return
        results = Results(self._store.contents, batch, batch.view.request_counts.total)
        await results.read_earlier()
        now, files = int(time.time()), {}
        for part, size in results.sizes.items():
            view = FileView(
                id=f"file-{batch.results('*').group}-{part}",
                filename=f"{batch.view.id}_{part}.jsonl",
                purpose="batch_output",
                bytes=size,
                created_at=now,
                expires_at=now + batch.kept_seconds,
            )
            await self._store.add(StoredFile(client=batch.client, owner=batch.owner, view=view))
            files[f"{part}_file_id"] = view.id
        status = "cancelled" if batch.view.status == "cancelling" else "completed"
        counts = results.counts
        lines = f"{counts.completed:,} of {counts.total:,} lines have a result"
        ended = "was cancelled" if status == "cancelled" else "is done"
        await self._tell(status, f"A batch {ended}: {lines}, and {counts.failed:,} failed.")
        ending = {"status": status, f"{status}_at": now, "request_counts": results.counts}
        await self._store.update(batch, lambda current: current.view.is_open, **ending, **files)
