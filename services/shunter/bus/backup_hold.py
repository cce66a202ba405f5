"""Stops deletions while a backup is being made, as it may still need what they would remove."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from nats.js import JetStreamContext

from shunter.base.cancellation import stop
from shunter.base.errors import SetupError

from .leases import ExpiringKeys, Lease

_LEASE = "backup"
_LEASE_SECONDS = 30
_POLL = 0.25


async def wait_for_backup(js: JetStreamContext) -> None:
    while await ExpiringKeys(js).has(_LEASE):  # noqa: ASYNC110
        await asyncio.sleep(_POLL)


@asynccontextmanager
async def holding_deletes(js: JetStreamContext) -> AsyncIterator[None]:
    """Waits for any other backup. Raises SetupError if the hold has lapsed during the block."""
    lease, times, taken = Lease(js, _LEASE, _LEASE_SECONDS), 0, asyncio.Event()

    async def hold() -> None:
        nonlocal times
        times += 1
        taken.set()
        await asyncio.Future()

    holding = asyncio.create_task(lease.run(hold))
    try:
        await taken.wait()
        yield
        if times > 1 or not lease.held:
            raise SetupError("The backup lost touch with NATS meanwhile. Try again.")
    finally:
        await stop(holding)
