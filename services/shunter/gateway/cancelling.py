"""Ends a call, a lease, or all of a caller's work, on an operator's word."""

from contextlib import suppress

from shunter.base.errors import NotFound
from shunter.bus import subjects
from shunter.bus.gathering import ask_all
from shunter.bus.queries import Unavailable, ask
from shunter.hosting.replicas import replicas_of
from shunter.intake.cancelling import cancel_tasks_of
from shunter.stores.batches import Batches
from shunter_schemas import CancelGpuWork, CancelledWork

from .auth.rights import Identity
from .context import GatewayContext

_ANSWER_SECONDS = 2


async def cancel_call(who: Identity, bus: GatewayContext, id: str) -> CancelledWork:
    cancelled = await _cancel_calls(bus, CancelGpuWork(**who.reach, id=id))
    if cancelled == CancelledWork():
        raise NotFound(f'No call or lease "{id[:100]}" is open. `shunter gpu status` lists them.')
    return cancelled


async def cancel_caller(who: Identity, bus: GatewayContext, name: str) -> CancelledWork:
    asked, store = CancelGpuWork(**who.reach, caller=name), Batches(bus.log)
    client = "*" if asked.all_clients else asked.client
    batches = [b for b in await store.batches_of(client) if b.owner.name == name and b.view.is_open]
    for batch in batches:
        await store.cancel(batch)
    cancelled = await _cancel_calls(bus, asked)
    tasks = await cancel_tasks_of(bus.log, client, lambda caller: caller.name == name)
    return cancelled.model_copy(update={"tasks": len(tasks), "batches": len(batches)})


async def _cancel_calls(bus: GatewayContext, asked: CancelGpuWork) -> CancelledWork:
    """The queues go first, as a program's job can be found only while its turn lasts."""
    nc, in_queues = bus.log.nc, CancelledWork()
    with suppress(Unavailable):  # Without an llm worker there are only calls that wait for one.
        in_queues = await ask(nc, asked)
    answering = max(len(await replicas_of(bus.log.js, "gateway")), 1)
    if bus.config.embedding_model or bus.config.rerank_model:  # Then executors make calls too.
        answering += len(await replicas_of(bus.log.js, "executor"))
    body = asked.model_dump_json().encode()
    counts = await ask_all(nc, subjects.CANCEL_CALLS, body, answering, _ANSWER_SECONDS)
    return in_queues.model_copy(update={"calls": sum(map(int, counts))})
