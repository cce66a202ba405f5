"""A gateway holds only so many bytes of large calls at once."""

import asyncio
import gzip
import json

import pytest

from shunter.testing import Gate, Reply, ScriptedModel
from tests.support.stack import said
from tests.support.waiting import until

IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 2_000_000}}
BODY = json.dumps(
    {"model": "scripted", "messages": [{"role": "user", "content": [IMAGE]}]}
).encode()


async def in_chunks():
    yield BODY[:1_500_000]
    yield BODY[1_500_000:]


@pytest.mark.parametrize("form", ["plain", "chunked", "gzip"])
async def test_the_next_waits_its_turn_and_a_small_call_passes_it(stack, monkeypatch, form):
    def post():
        content = {"plain": BODY, "chunked": in_chunks(), "gzip": gzip.compress(BODY)}[form]
        headers = {"Content-Encoding": "gzip"} if form == "gzip" else {}
        return asyncio.create_task(
            stack.http.post("/v1/chat/completions", content=content, headers=headers)
        )

    monkeypatch.setattr("shunter.gateway.models.byte_budget._TOTAL", 3_000_000)
    monkeypatch.setattr("shunter.gateway.models.bodies.MAX_CALL_BYTES", 3_000_000)
    stack.use(
        model := ScriptedModel()
        .when("Hi", "Hello.")
        .when("", Reply("Seen.", gate=(gate := Gate())))
    )
    await stack.serve_models()
    budget = stack.http.app.state.byte_budget
    first = post()
    await until(lambda: gate.held)
    leaving, second = post(), post()
    await until(lambda: len(budget._waiting) == 2)
    leaving.cancel()

    assert said(await stack.chat("scripted")) == "Hello."
    assert len(model.prompts) == 2

    gate.open()
    assert [said(await each) for each in (first, second)] == ["Seen."] * 2
    await until(lambda: budget._free == 3_000_000)
