"""The replica that holds a GPU's lease, and alone takes calls from that GPU's queues."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from functools import partial

from nats import errors
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from shunter.bus import subjects
from shunter.bus.leases import ExpiringKeys, Lease
from shunter.bus.log import Log
from shunter.bus.queries import A
from shunter.config.root import Config
from shunter.engine.handler import Handler
from shunter.engine.overflow import Overflow
from shunter.stores.gpu_days import GpuDays
from shunter_schemas import (
    CancelGpuWork,
    FindProgram,
    ForgetCaches,
    HoldGpu,
    LlmFailed,
    Model,
    ProgramAddress,
    WriteGpuDays,
)

from . import commands, gauges, status
from .backends.kinds import backends_of
from .caches import gpu_caches
from .gpu_queue import GpuQueue
from .handover import Handover
from .measurements import Measurements
from .memory_leases import MemoryLeases
from .placement import Device
from .tickets import Ticket

_FRESH_LOOK_SECONDS = 0.5


class GpuLeader:
    def __init__(
        self,
        log: Log,
        config: Config,
        device: Device,
        handler: Callable[[GpuQueue, str, Overflow], Handler],
        take_direct_call: Callable[[Msg], Awaitable[None]],
        owned: dict[str, GpuQueue],
    ) -> None:
        """`owned` has the queue, under its device's name, while this replica leads it."""
        self._owned = owned
        self._log = log
        self._config = config
        self._device = device
        self._handler = handler
        self._take_direct_call = take_direct_call
        self._lease = Lease(log.js, f"gpu.{device.key}", config.takeover_seconds, patient=True)
        self._backends = backends_of(config, device)
        self._leaving: set[asyncio.Task[None]] = set()

    async def run(self) -> None:
        try:
            await self._lease.run(self._lead)
        finally:
            if self._leaving:
                await asyncio.wait(self._leaving)
            for backend in self._backends.values():  # Only once their calls have ended.
                await backend.aclose()

    async def _lead(self) -> None:
        log, config = self._log, self._config
        keys, seconds = ExpiringKeys(log.js), config.takeover_seconds
        owner = GpuQueue(
            config, self._device, self._backends, Measurements(log.js), lambda: self._lease.held
        )
        leases, handover = MemoryLeases(owner, keys, seconds), Handover(owner, keys, seconds)
        await leases.adopt()
        await handover.inherit()

        days = GpuDays(log.js)

        def answering(
            kind: type[A], respond: Callable[[A], Awaitable[Model]]
        ) -> tuple[str, Callable[[Msg], Awaitable[None]]]:
            async def answer(message: Msg) -> None:
                reply = await respond(kind.model_validate_json(message.data))
                await message.respond(reply.model_dump_json().encode())

            return commands.subject(self._device, kind), answer

        async def find_program(asked: FindProgram) -> ProgramAddress:
            return await owner.programs[asked.name].address(start=asked.start)

        async def write_days(_: WriteGpuDays) -> Model:
            await owner.tally.write(days, self._device.key)
            return Model()

        async def forget_caches(message: Msg) -> None:
            await owner.caches.forget(ForgetCaches.model_validate_json(message.data))
            await message.respond(b"")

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

        handler = partial(self._handler, owner)
        consumers = [
            asyncio.create_task(
                Overflow(log, config, queue, config.tuning.gpu_window, handler).run()
            )
            for queue in map(self._device.queue, self._device.max_wait)
        ]
        async with AsyncExitStack() as leading, asyncio.TaskGroup() as tasks:
            self._owned[self._device.name] = owner
            leading.push_async_callback(self._hand_over, owner, handover, consumers)
            leading.enter_context(gauges.reported(self._device, owner.gpu))
            for subject, callback in (
                (status.subject(self._device), tell_status),
                (gpu_caches.subject(self._device), forget_caches),
                answering(HoldGpu, leases.answer),
                answering(CancelGpuWork, partial(commands.cancel_here, owner, leases)),
                answering(FindProgram, find_program),
                answering(WriteGpuDays, write_days),
                (subjects.direct_calls_for(self._device.key), self._take_direct_call),
                (subjects.events(type=LlmFailed.type), notice_cancel),
            ):
                subscription = await log.nc.subscribe(subject, cb=callback)
                leading.push_async_callback(_unsubscribe, subscription)
            tasks.create_task(owner.run())
            tasks.create_task(leases.expire())
            tasks.create_task(owner.tally.keep_writing(days, self._device.key))
            tasks.create_task(handover.follow())
            ended, _ = await asyncio.wait(consumers, return_when=asyncio.FIRST_COMPLETED)
            ended.pop().result()

    async def _hand_over(
        self, owner: GpuQueue, handover: Handover, consumers: list[asyncio.Task[None]]
    ) -> None:
        """The lease is free once this returns. The calls that run here go on after that."""

        async def see_out(published: list[Ticket]) -> None:
            # A direct call belongs to none of these consumers.
            with suppress(TimeoutError):
                async with asyncio.timeout(config.stop_seconds + config.stop_write_seconds):
                    await handover.see_out(published)
            await asyncio.wait(consumers)

        config = self._config
        del self._owned[self._device.name]
        for consumer in consumers:
            consumer.cancel()
        if self._lease.held:  # Otherwise the slots are another leader's by now.
            with suppress(TimeoutError):
                async with asyncio.timeout(config.takeover_seconds / 2):
                    await owner.caches.save_idle()
        self._leaving.add(leaving := asyncio.create_task(see_out(await handover.publish())))
        leaving.add_done_callback(self._leaving.discard)


async def _unsubscribe(subscription: Subscription) -> None:
    with suppress(errors.Error):
        await subscription.unsubscribe()
