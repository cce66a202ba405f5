"""Gives a call the slot that has its conversation, where its model's slots are saved."""

from dataclasses import replace

from shunter_schemas import Json

from .. import decide
from ..gpu.caches.model_cache import SlotWish
from ..gpu.caches.prompts import Prompt
from .gates import GpuSlot
from .routed import RoutedCall

_OWN_WAY = ("id_slot", "lora", "n_cmpl")
"""With one of these fields, a call chooses its slots itself, or has other weights."""


async def with_saved_prompt(call: RoutedCall, slot: GpuSlot) -> GpuSlot:
    """Raises ServerLost."""
    model, owner, ticket = call.model, slot.owner, slot.ticket
    if not (model.config.saves_slots and model.server and owner and ticket and ticket.call):
        return slot
    if call.request.outside and call.request.action not in ("chat", "complete"):
        return slot
    resident = ticket.call.resident
    others = (each.call for each in owner.tickets.values() if each.inherited)
    if any(other and other.resident is resident for other in others):
        return slot  # Nobody knows which slots the last leader's calls have.
    cache = owner.caches.of(resident, model.config, model.server)
    wish = await _wish(call, ticket.tokens, preemptible=ticket.preemptible)
    use = await cache.take(wish, other_calls=len(owner.gpu.runs_on(resident)) - 1)
    if use is None:
        return slot
    call.job.held.callback(cache.release, use)
    return replace(slot, cache=cache, use=use)


async def _wish(call: RoutedCall, tokens: int, *, preemptible: bool) -> SlotWish | None:
    """None for a call whose prompt is not to be saved."""
    request, (client, scope, _) = call.request, call.job.lane.id
    if decide.is_textless(request) or decide.is_in_a_batch(request) or request.chat.completion:
        return None
    fields = call.model.config.options | (await call.link.body() if call.link else {})
    if _goes_its_own_way(fields):
        return None
    prompt = Prompt.of(client, request.chat)
    return SlotWish(client, scope, prompt, tokens, preemptible)


def _goes_its_own_way(fields: Json) -> bool:
    has_several_replies = fields.get("n") not in (None, 1)
    uses_no_cache = fields.get("cache_prompt") is False
    return has_several_replies or uses_no_cache or any(name in fields for name in _OWN_WAY)
