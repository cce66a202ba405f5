"""Leases: one replica at a time does a job, and another takes over when it falls silent."""

import asyncio
import math
import os
import socket
import time
import uuid
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

import structlog
from nats import errors
from nats.js import JetStreamContext

from shunter.base.cancellation import stop, stopping

from . import streams
from .buckets import Bucket, KvEntry

_RETRY_SECONDS = 0.5
# The holder gives up this early, so that its job has ended before the server lets the lease go.
_TRUSTED_SHARE = 0.6

logger = structlog.get_logger()


def replica_id() -> str:
    """The name that claims and leases give to this process."""
    return f"{socket.gethostname()}:{os.getpid()}"


class ExpiringKeys:
    """The bucket of leases and live replicas, whose keys expire on the server."""

    def __init__(self, js: JetStreamContext) -> None:
        self._js = js
        self._bucket = Bucket(js, streams.LEASES)

    async def put(
        self, key: str, value: bytes, seconds: int, after: int | None = None
    ) -> int | None:
        """Write once, if given only on top of the revision `after`. Gives the new revision."""
        # nats-py's own KV calls can't give an update a time to live.
        condition = {"Nats-Expected-Last-Subject-Sequence": str(after)}
        try:
            stored = await self._js.publish(
                f"$KV.{streams.LEASES}.{key}",
                value,
                headers=None if after is None else condition,
                msg_ttl=seconds,
            )
        except (errors.Error, TimeoutError):
            return None
        return stored.seq

    async def remove(self, key: str) -> None:
        await self._bucket.purge(key, None)

    async def remove_overdue(self, revision: int, seconds: int) -> None:
        """NATS forgets to expire some keys when it has run out of disk, and a lease would stick.

        `revision` was written just now, and so tells the server's time.
        """
        get, seq = partial(self._js.get_msg, f"KV_{streams.LEASES}"), 0
        with suppress(errors.Error, TimeoutError):
            now = (await get(revision)).time
            while now and (found := await get(seq + 1, ">", next=True)).time:
                if (age := (now - found.time).total_seconds()) < 2 * seconds:
                    return
                seq, life = found.seq or revision, (found.headers or {}).get("Nats-TTL", "0")
                if age > 2 * int(life.removesuffix("s")):
                    await self._js.purge_stream(f"KV_{streams.LEASES}", seq + 1, found.subject)

    async def values(self, pattern: str) -> list[bytes]:
        # A key that is renewed during the listing comes twice.
        return [*{key: value for key, _, value in await self._bucket.changes(pattern)}.values()]

    async def get(self, key: str) -> KvEntry:
        return await self._bucket.get(key)

    async def has(self, pattern: str) -> bool:
        return bool((await self._bucket.get(pattern)).value)


class Lease:
    """A key that expires on the server, so no two clocks are ever compared."""

    def __init__(
        self, js: JetStreamContext, name: str, seconds: float, *, patient: bool = False
    ) -> None:
        """A `patient` lease's job outlasts a silence of NATS, unless another replica takes over.

        Such a job must do nothing while the lease is not `held`.
        """
        self._patient = patient
        self._holder = f"{replica_id()} {uuid.uuid4().hex}".encode()
        self._keys = ExpiringKeys(js)
        self._name = name
        self._seconds = math.ceil(seconds)  # NATS counts a message's life in whole seconds.
        self._revision = 0
        self._trusted_until = 0.0

    @property
    def held(self) -> bool:
        """Ask before each action: the process may have been frozen since the last renewal."""
        return time.monotonic() < self._trusted_until

    async def run(self, job: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Wait for the lease and run the job while it is held, again and again until cancelled."""
        while not stopping():
            self._revision = 0
            if await self._write(self._seconds):
                logger.info("lease.taken", lease=self._name)
                await self._hold(asyncio.create_task(job()))
                logger.warning("lease.lost", lease=self._name)
            await asyncio.sleep(_RETRY_SECONDS)

    async def run_once(self, job: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Like `run`, but it returns once the job has run to its end."""
        while not stopping():
            self._revision = 0
            if await self._write(self._seconds):
                await self._hold(running := asyncio.create_task(job()))
                if not running.cancelled():
                    return
            await asyncio.sleep(_RETRY_SECONDS)

    async def _hold(self, job: asyncio.Task[None]) -> None:
        renewing = asyncio.create_task(self._renew())
        try:
            if not stopping():
                await asyncio.wait([job, renewing], return_when=asyncio.FIRST_COMPLETED)
        finally:
            job.cancel()
            await asyncio.wait([job])
            await stop(renewing)
            if self.held:  # The next replica need not wait for long.
                await self._write(1)
            self._trusted_until = 0
        if not job.cancelled():
            job.result()

    async def _renew(self) -> None:
        while not stopping() and (self.held or (self._patient and await self._regain())):
            await asyncio.sleep(min(self._seconds / 8, self._trusted_until - time.monotonic()))
            with suppress(TimeoutError):
                async with asyncio.timeout(self._trusted_until - time.monotonic()):
                    await self._write(self._seconds)

    async def _regain(self) -> bool:
        """A renewal that got no answer may have been stored."""
        while not stopping():
            entry = await self._keys.get(self._name)
            if entry.value not in (b"", self._holder):
                break
            self._revision = entry.revision
            if await self._write(self._seconds):
                return True
            await asyncio.sleep(_RETRY_SECONDS)
        return False

    async def _write(self, seconds: int) -> bool:
        asked = time.monotonic()
        revision = await self._keys.put(self._name, self._holder, seconds, self._revision)
        if revision is not None:
            self._revision, self._trusted_until = revision, asked + seconds * _TRUSTED_SHARE
        return revision is not None
