"""Cache points, and what is logged and charged for cached tokens."""

import json

import pytest

from tests.support.servers import new_folder
from tests.support.wires import Anthropic, Gemini, OllamaWire, OpenAi, OpenRouter

pytestmark = pytest.mark.slow


class Claude(OpenRouter):
    id = "openrouter/anthropic/claude-sonnet-4.5"


@pytest.fixture
async def talk(stack, with_ailog, tmp_path, monkeypatch):
    monkeypatch.setenv("TEST_KEY", "sk-test-0123456789abcdef")
    wires = []

    async def talk(kind, edit=lambda reply: None, **model):
        """Two turns. Gives the last request, and its row in the AI log."""
        wires.append(wire := await kind(new_folder(tmp_path / "wire")).start())
        edit(reply := wire.text("Buzz."))
        wire.replies = [reply]
        own = {"id": wire.id, "api_base": wire.url + wire.path, "api_key_env": "TEST_KEY"}
        stack.configure(models={"m": own | {"max_output_tokens": 100, **model}})
        await stack.run()
        await stack.set_up(system_prompt="Be a bee.")
        await stack.turn("One")
        (row,) = await stack.rows((await stack.turn("Two"))["id"], 1)
        assert row["status"] == "success", row["error"]
        return wire.requests[-1], row

    yield talk
    for wire in wires:
        await wire.stop()


PRICES = {"usd_per_million_input": 10, "usd_per_million_output": 0}
MARK = {"type": "ephemeral"}


def counts(row):
    return row["prompt_tokens"], row["cached_prompt_tokens"], row["new_prompt_tokens"]


async def test_anthropic_gets_cache_points_and_each_kind_of_token_has_its_price(talk):
    def from_cache(reply):
        cache = {"cache_read_input_tokens": 2000, "cache_creation_input_tokens": 100}
        reply[0]["message"]["usage"] |= cache

    request, row = await talk(Anthropic, from_cache)
    marked = [
        block for m in request["messages"] for block in m["content"] if "cache_control" in block
    ]
    assert [(block["text"], block["cache_control"]) for block in marked] == [("Two", MARK)]
    assert request["system"][0]["cache_control"] == MARK
    assert counts(row) == (2111, 2000, 111)
    assert row["cost_usd"] == pytest.approx((11 * 3 + 2000 * 0.3 + 100 * 3.75 + 7 * 15) / 1e6)


async def test_claude_gets_them_through_openrouter_too(talk):
    request, _ = await talk(Claude, **PRICES)
    first, *between, last = request["messages"]
    assert first["content"][0]["cache_control"] == last["content"][0]["cache_control"] == MARK
    assert "cache_control" not in json.dumps(between)


async def test_they_can_be_turned_off(talk):
    request, _ = await talk(Anthropic, cache_points=False)
    assert "cache_control" not in json.dumps(request)


@pytest.mark.parametrize(("cached_price", "cost"), [(None, 110), (1, 8 + 30)])
async def test_a_server_that_caches_unasked_gets_no_marks(talk, cached_price, cost):
    def from_cache(reply):
        reply[-1]["usage"]["prompt_tokens_details"] = {"cached_tokens": 8}

    request, row = await talk(
        OpenAi, from_cache, usd_per_million_cached_input=cached_price, **PRICES
    )
    assert "cache_control" not in json.dumps(request)
    assert (counts(row), row["cost_usd"]) == ((11, 8, 3), pytest.approx(cost / 1e6))


async def test_gemini_reports_its_cache_in_its_own_words(talk):
    def from_cache(reply):
        reply[-1]["usageMetadata"] = Gemini.usage | {"cachedContentTokenCount": 8}

    assert counts((await talk(Gemini, from_cache, **PRICES))[1]) == (11, 8, 3)


async def test_where_the_server_does_not_say_the_counts_are_unknown(talk):
    assert counts((await talk(OllamaWire))[1]) == (11, None, None)
