"""What a model's cache takes a slot to hold after a call."""

import pytest

from shunter.llm.gpu.caches.model_cache import ModelCache, SlotUse, SlotWish
from shunter.llm.gpu.caches.prompts import Prompt
from shunter.llm.gpu.caches.slots import Content, Slot
from shunter.llm.gpu.residents import ResidentModel
from shunter_schemas import Chat, Message, Response, Usage


def prompt(*texts):
    return Prompt.of("a", Chat(messages=[Message(role="user", content=t) for t in texts]))


@pytest.mark.parametrize(("cached", "saved"), [(4000, 4000), (3484, 3484), (None, 4000)])
def test_a_file_spares_only_the_tokens_that_the_server_took_from_it(cached, saved):
    slot = Slot(0, Content(prompt("Hi."), "a", frozenset(), tokens=4000, saved_tokens=4000))
    wish = SlotWish("a", "task", prompt("Hi.", "More."), likely_tokens=0, preemptible=False)
    usage = Usage(prompt_tokens=4030, completion_tokens=3, total_tokens=4033, cached_tokens=cached)
    cache = ModelCache(ResidentModel("m", 1), config=None, client=None, folder=None)
    cache.note_reply(
        SlotUse(wish, slot, is_continuation=True, is_pinned=False),
        {},
        Response(finish_reason="stop", usage=usage),
    )
    assert (slot.content.tokens, slot.content.saved_tokens) == (4033, saved)
