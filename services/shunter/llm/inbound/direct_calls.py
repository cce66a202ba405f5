"""Takes the outside calls that gateways offer directly, and keeps their leases."""

import asyncio
from contextlib import suppress

import structlog
from nats import errors
from nats.aio.msg import Msg

from shunter.base.cancellation import stop, stopping
from shunter.bus import subjects
from shunter.bus.callers import Offer, unpack

from ..calls.services import Services
from .direct_call import DirectCall
from .link import CallerGone, TakenOver
from .slots import DirectSlots

_MOST_BYTES_HELD = 256 * 1024 * 1024
"""The most memory for unwritten records. Up to this, calls go on while the log is full or slow."""
_BYTES_FOR_A_CALL = 16 * 1024

logger = structlog.get_logger()


class DirectCalls:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._config = services.catalog.config
        self._slots = DirectSlots(self._config)
        self._calls: dict[str, DirectCall] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._renewals: dict[str, asyncio.Task[None]] = {}
        self._bytes_held = 0
        self._is_stopping = False

    async def run(self) -> None:
        """Serve until cancelled. Then finish the calls that run, and hand the others to the log."""
        nc = self._services.log.nc
        await nc.subscribe(subjects.HUNG_UP, cb=self._note_hang_up)
        offers = await nc.subscribe(subjects.DIRECT_CALLS, queue="shunter", cb=self._take)
        renewing = asyncio.create_task(self._keep_renewing())
        try:
            await asyncio.shield(renewing)
        finally:
            self._is_stopping = True
            with suppress(errors.Error, TimeoutError):
                async with asyncio.timeout(self._config.takeover_seconds / 4):
                    await (offers.drain() if nc.is_connected else offers.unsubscribe())
            await self._wind_down()
            await stop(renewing, *self._renewals.values(), *self._tasks)

    async def take_routed(self, message: Msg) -> None:
        """A call that another replica has routed to a GPU that this one leads."""
        await self._take(message)
        await message.respond(b"")

    async def _take(self, message: Msg) -> None:
        line, body = unpack(message.data)
        offer = Offer.model_validate_json(line)
        assert offer.request.outside
        id, size = offer.request.outside.id, _BYTES_FOR_A_CALL + 2 * (len(body) or offer.size)
        call = DirectCall(self._services, self._slots, offer, body)
        if id in self._services.hung_up:
            call.interrupt("hung_up")
        elif self._is_stopping or self._bytes_held + size > _MOST_BYTES_HELD:
            call.interrupt("needs_the_log")
        self._calls[id] = call
        self._bytes_held += size
        self._tasks.add(task := asyncio.create_task(self._serve(id, call, size)))
        task.add_done_callback(self._tasks.discard)

    async def _serve(self, id: str, call: DirectCall, size: int) -> None:
        try:
            await call.serve()
        except Exception:  # Its gateway hears no more of it, and sends it by the log.
            logger.exception("call.failed")
        finally:
            self._bytes_held -= size
            if self._calls.get(id) is call:
                del self._calls[id]

    async def _note_hang_up(self, message: Msg) -> None:
        id = message.data.decode()
        self._services.hung_up[id] = None
        if call := self._calls.get(id):
            call.interrupt("hung_up")

    async def _keep_renewing(self) -> None:
        while not stopping():
            await asyncio.sleep(self._services.lease_seconds / 4)
            for id, call in self._calls.items():
                if id not in self._renewals and not call.has_ended:
                    self._renewals[id] = asyncio.create_task(self._renew(id, call))

    async def _renew(self, id: str, call: DirectCall) -> None:
        try:
            await call.link.renew()
        except CallerGone:
            call.interrupt("hung_up")
        except TakenOver:
            call.interrupt("taken_over")
        finally:
            del self._renewals[id]

    async def _wind_down(self) -> None:
        config = self._config
        for call in self._calls.values():
            call.write_even_if_full()
            if not call.is_running:
                call.interrupt("needs_the_log")
        await self._wait_for_calls(config.stop_seconds + config.stop_write_seconds)
        for call in self._calls.values():
            call.write_even_if_full()
            call.interrupt("needs_the_log")
        if self._services.log.nc.is_connected:
            await self._wait_for_calls(config.takeover_seconds)

    async def _wait_for_calls(self, seconds: float) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=seconds)
