"""A paid call is booked at what its provider bills, however that reports it."""

import pytest

from shunter_schemas import LlmCompleted, LlmFailed, LlmStarted
from tests.support.stack import refusal
from tests.support.wires import PRICES, STALL, Anthropic, Compatible, Http

pytestmark = pytest.mark.slow

ASKED = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 10_000}


@pytest.fixture
def paid_wire(serve, postgres_url):
    """A token costs a millionth of a dollar."""
    config = {"postgres_url": postgres_url}
    return lambda kind, *replies: serve(kind, *replies, config=config, **dict.fromkeys(PRICES, 1))


async def booked(stack, kind):
    await stack.seen(kind)
    return (await stack.history()).one(kind).cost_usd * 10**6


async def test_reasoning_that_only_the_total_counts(stack, paid_wire):
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 4015}
    choice = {"message": {"content": "Hi."}, "finish_reason": "stop"}
    await paid_wire(Compatible, Http(200, {"choices": [choice], "usage": usage}))
    await stack.http.post("/v1/chat/completions", json=ASKED)
    assert await booked(stack, LlmCompleted) == 4015


async def test_a_compaction_that_only_the_iterations_count(stack, paid_wire):
    own = {"input_tokens": 10, "output_tokens": 5}
    compaction = {"type": "compaction", "input_tokens": 900, "output_tokens": 300}
    usage = own | {"iterations": [compaction, own | {"type": "message"}]}
    reply = {"type": "message", "content": [], "stop_reason": "end_turn", "usage": usage}
    await paid_wire(Anthropic, Http(200, reply))
    compacting = {"context_management": {"edits": [{"type": "compact_20260112"}]}}
    await stack.http.post("/v1/messages", json=ASKED | compacting)
    assert await booked(stack, LlmCompleted) == 1215
    assert (await stack.history()).one(LlmStarted).reserved_usd * 10**6 > 20_000


async def test_features_that_change_the_bill_are_refused(stack, paid_wire):
    wire = await paid_wire(Anthropic)
    for field in ({"fallbacks": "default"}, {"thread": {"type": "create"}}, {"mcp_servers": [{}]}):
        status, message = refusal(await stack.http.post("/v1/messages", json=ASKED | field))
        assert (status, next(iter(field)) in message) == (400, True)
    assert wire.requests == []


@pytest.mark.parametrize(("thinks", "tokens"), [(False, 11 + len("Hello")), (True, 11 + 10_000)])
async def test_a_stopped_stream_costs_what_is_known_of_it(stack, paid_wire, thinks, tokens):
    wire = await paid_wire(Anthropic)
    hidden = {"type": "content_block_start", "index": 0, "content_block": {"type": "thinking"}}
    start, *text = wire.start_of("Hello")
    wire.replies = [[start, *[hidden] * thinks, *text, STALL]]
    async with stack.http.stream("POST", "/v1/messages", json=ASKED | {"stream": True}) as reply:
        async for line in reply.aiter_lines():
            if "Hello" in line:
                break
    assert await booked(stack, LlmFailed) == tokens
