"""The responses that a caller can continue."""

import json

import pytest

from shunter.bus import streams
from shunter.bus.bodies import Bodies
from shunter.stores.responses import Responses, StoredResponse
from shunter.testing import ScriptedModel, error
from tests.support.access import key, ok
from tests.support.stack import refusal
from tests.support.waiting import until


@pytest.fixture
async def model(stack):
    stack.tune(retire_grace=0.1)
    stack.use(model := ScriptedModel().when("Refuse", error(400, "Bad input: PIN 4711")))
    await stack.serve_models(log_max_gb=0.125)
    return model.when("", "Noted.")


async def respond(stack, text, after=None, **options):
    body = {"model": "scripted", "input": text}
    body |= {"previous_response_id": after.json()["id"]} if after else {}
    return await stack.http.post("/v1/responses", json=body, **options)


async def stored_bytes(stack):
    return (await stack.log.js.stream_info(f"OBJ_{streams.RESPONSES}")).state.bytes


async def test_a_chain_stores_each_turn_once(stack, model):
    last = None
    for turn in range(20):
        last = await respond(stack, f"Turn {turn}: {'b' * 2000}", last)
    users = [each["content"][:7] for each in model.prompts[-1].messages if each["role"] == "user"]
    assert users == [f"Turn {turn}:"[:7] for turn in range(20)]
    assert await stored_bytes(stack) < 20 * 6000


async def test_the_oldest_make_room_and_a_chain_with_a_gap_is_refused(stack, model):
    first = await respond(stack, "The first")
    stored = Responses(stack.log, "default", "somebody")
    for number in range(4):
        await stored.put(f"a{number}", StoredResponse(input="b" * 3_000_000))
    second = await respond(stack, "The second", first)
    for number in range(2):
        await stored.put(f"b{number}", StoredResponse(input="b" * 3_000_000))

    assert await stored_bytes(stack) <= 16 * 2**20
    assert (await stack.http.get(f"/v1/responses/{second.json()['id']}")).status_code == 200
    assert refusal(await respond(stack, "The third", second))[0] == 400


async def test_one_is_served_for_a_day(stack, model, monkeypatch):
    first = await respond(stack, "The first")
    monkeypatch.setattr("shunter.stores.responses._DAY", 0)
    assert (await respond(stack, "Too late", first)).status_code == 400


@pytest.mark.usefixtures("with_ailog")
async def test_a_deleted_call_is_not_served_and_reaches_no_model_again(stack, model):
    first = await respond(stack, "My diagnosis")
    second = await respond(stack, "And the weather?", first)
    call, later = (each.headers["x-shunter-call"] for each in (first, second))

    deletion = await ok(stack.http.delete(f"/v1/tasks/{call}"))

    async def is_gone():
        return (await stack.http.get(f"/v1/responses/{first.json()['id']}")).status_code == 404

    await until(is_gone)
    assert deletion["copies"] == [{"kind": "later_turn", "name": later}]
    assert (await respond(stack, "What did I say?", first)).status_code == 400
    await respond(stack, "What did I say?", second)
    assert ("diagnosis" in model.prompts[-1].text, "weather" in model.prompts[-1].text) == (
        False,
        True,
    )


async def test_a_key_whose_text_is_not_logged_leaves_no_response_and_no_quoting_error(stack, model):
    private = await key(stack.http, "acme", log_call_text=False)
    assert (await respond(stack, "PIN 4711", headers=private)).status_code == 200
    assert "PIN 4711" in refusal(await respond(stack, "Refuse PIN 4711", headers=private))[1]

    assert await Bodies(stack.log.nc, streams.RESPONSES).listed() == []
    assert "PIN" not in json.dumps([each.model_dump_json() for each in await stack.history()])
