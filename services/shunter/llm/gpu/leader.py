"""The replica that holds a GPU's lease, and alone takes calls from that GPU's queues."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from functools import partial

from nats import errors
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from shunter.bus import subjects
from shunter.bus.leases import ExpiringKeys, Lease
from shunter.bus.log import Log
from shunter.config.root import Config
from shunter.engine.handler import Handler
from shunter.engine.overflow import Overflow
from shunter_schemas import HoldGpu, LlmFailed

from . import gauges, memory_leases, status
from .gpu_queue import GpuQueue
from .measurements import Measurements
from .memory_leases import MemoryLeases
from .placement import Device

_FRESH_LOOK_SECONDS = 0.5
_POLL_SECONDS = 0.05


class GpuLeader:
    def __init__(
        self,
        log: Log,
        config: Config,
        device: Device,
        handler: Callable[[GpuQueue, str, Overflow], Handler],
        owned: dict[str, GpuQueue],
    ) -> None:
        """`owned` has the queue, under its device's name, while this replica leads it."""
        self._owned = owned
        self._log = log
        self._config = config
        self._device = device
        self._handler = handler
        self._lease = Lease(log.js, f"gpu.{device.key}", config.takeover_seconds)

    async def run(self) -> None:
        await self._lease.run(self._own)

    async def _own(self) -> None:
        owner = GpuQueue(
            self._config, self._device, Measurements(self._log.js), lambda: self._lease.held
        )

        leases = MemoryLeases(owner, ExpiringKeys(self._log.js), self._config.takeover_seconds)
        await leases.adopt()

        async def answer_holder(message: Msg) -> None:
            verdict = await leases.answer(HoldGpu.model_validate_json(message.data))
            await message.respond(verdict.model_dump_json().encode())

        async def tell_status(message: Msg) -> None:
            if message.data:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_FRESH_LOOK_SECONDS):
                        await asyncio.gather(*map(owner.servers.look, owner.servers.urls))
            view = status.view(owner, with_calls=bool(message.data))
            await message.respond(view.model_dump_json().encode())

        async def notice_cancel(message: Msg) -> None:
            # Only a hint, to leave the queue early: a claim on a closed lane fails anyway.
            if ticket := owner.tickets.get(subjects.LaneId.of(message.subject)):
                ticket.make_void()

        async with AsyncExitStack() as listening, asyncio.TaskGroup() as tasks:
            listening.push_async_callback(owner.servers.close)  # Only once its calls have ended.
            self._owned[self._device.name] = owner
            listening.push_async_callback(self._let_go, owner)
            listening.enter_context(gauges.reported(self._device, owner.gpu))
            for subject, callback in (
                (status.subject(self._device), tell_status),
                (memory_leases.subject(self._device), answer_holder),
                (subjects.events(type=LlmFailed.type), notice_cancel),
            ):
                subscription = await self._log.nc.subscribe(subject, cb=callback)
                listening.push_async_callback(_unsubscribe, subscription)
            tasks.create_task(owner.run())
            tasks.create_task(leases.expire())
            for queue in map(self._device.queue, self._device.max_wait):
                handler = partial(self._handler, owner)
                tasks.create_task(
                    Overflow(
                        self._log, self._config, queue, self._config.tuning.gpu_window, handler
                    ).run()
                )

    async def _let_go(self, owner: GpuQueue) -> None:
        """A call that began at the entrance is no task of this one's, and may still run."""
        del self._owned[self._device.name]
        with suppress(TimeoutError):
            async with asyncio.timeout(self._config.stop_write_seconds):
                while owner.has_calls:  # noqa: ASYNC110
                    await asyncio.sleep(_POLL_SECONDS)


async def _unsubscribe(subscription: Subscription) -> None:
    with suppress(errors.Error):
        await subscription.unsubscribe()
