"""A task's own calls, on models that reason, and on servers that are strict or slow."""

import json

import pytest

from shunter_schemas import LlmCompleted, LlmFailed, LlmRetrying
from tests.support.wires import STALL, Anthropic, Compatible, Http, OllamaWire, OpenAi, OpenRouter

pytestmark = pytest.mark.slow

TRIAGED = json.dumps({"kind": "direct_command", "complexity": "simple", "language": "English"})
DETAIL = {"type": "reasoning.text", "text": "Hm.", "signature": "c2ln", "format": "claude-v1"}


class DeepSeek(OpenAi):
    id = "deepseek/deepseek-reasoner"


def thinks_and_calls(wire):
    if isinstance(wire, Anthropic):
        return wire.thought_and_call("Hm.", "c2ln", "list_files")
    if isinstance(wire, OllamaWire):
        thoughts = [wire._line(thinking="Hm.")]
    elif isinstance(wire, OpenRouter):
        first = {"reasoning": "Hm.", "reasoning_details": [DETAIL | {"signature": None}]}
        thoughts = [wire._chunk(first), wire._chunk({"reasoning_details": [DETAIL | {"text": ""}]})]
    else:
        thoughts = [wire._chunk({"reasoning_content": "Hm."})]
    return [*thoughts, *wire.tool_call("list_files", {})]


@pytest.mark.parametrize(
    ("kind", "back"),
    [
        (OllamaWire, '"thinking": "Hm."'),
        (Compatible, '"reasoning_content": "Hm."'),
        (DeepSeek, '"reasoning_content": "Hm."'),
        (OpenRouter, json.dumps(DETAIL)),
        (Anthropic, '{"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}'),
    ],
)
async def test_reasoning_goes_back_within_a_tool_loop(stack, serve, kind, back):
    wire = await serve(kind)
    wire.replies = [wire.text(TRIAGED), thinks_and_calls(wire), wire.text("Done.")]
    await stack.start("triage", "planner", "executor", "approval")
    assert (await stack.task(project="app")).closing.answer == "Done."
    assert back in json.dumps(wire.requests[-1]["messages"])
    assert '"temperature"' not in json.dumps(wire.requests)


@pytest.mark.parametrize(
    ("kind", "off", "on"),
    [
        (OllamaWire, '"think": false', '"think": "low"'),
        (Compatible, '"enable_thinking": false', '"reasoning_effort": "low"'),
        (Anthropic, "", '"thinking": {"type": "enabled"'),
    ],
)
async def test_the_config_says_how_a_model_thinks_but_triage_does_not(stack, serve, kind, off, on):
    wire = await serve(kind, think="low", options={"top_k": 7})
    wire.capabilities, wire.replies = ["thinking"], [wire.text(TRIAGED), wire.text("Done.")]
    await stack.start("triage", "planner", "executor", "approval")
    await stack.task(project="app")
    triage, command = map(json.dumps, wire.requests[:2])
    assert (off in triage, on in triage, on in command) == (True, False, True)
    assert '"top_k": 7' in command


@pytest.mark.parametrize(
    ("kind", "ping"),
    [(Compatible, ": ping\n\n"), (OpenRouter, ": ping\n\n"), (Anthropic, {"type": "ping"})],
)
async def test_pings_are_life_and_the_first_token_may_take_longer(stack, serve, kind, ping):
    stack.tune(first_token_factor=3)
    wire = await serve(kind, timeout=0.5, attempts=1)
    whole, begun = wire.text("One", "Two"), len(wire.start_of("One"))
    wire.replies = [[0.7, *whole[:begun], *[0.05, ping] * 35, *whole[begun:]], [STALL]]
    assert (await stack.ask("m")).one(LlmCompleted).text == "OneTwo"
    assert (await stack.ask("m")).one(LlmFailed).failure.code == "stalled"


async def test_the_output_limit_fits_the_context_that_is_left(stack, serve):
    words = "'max_tokens' or 'max_completion_tokens' is too large: 1000. "
    words += "This model's maximum context length is 2048 tokens"
    wire = await serve(Compatible, context=4096)
    wire.replies = [wire.text("Hi."), Http(400, {"error": {"message": words}}), wire.text("Hi.")]
    await stack.ask("m", "word " * 3000)
    assert 256 <= wire.requests[0]["max_tokens"] <= 4096 - 3000
    history = await stack.ask("m")
    assert (len(history.of(LlmRetrying)), history.one(LlmCompleted).text) == (1, "Hi.")
    assert "max_tokens" not in wire.requests[2]
