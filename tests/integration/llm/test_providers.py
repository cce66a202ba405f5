"""Each provider against a server that speaks its wire format."""

import importlib
import json

import pytest

from shunter.config.models import ModelConfig
from shunter.local import doctor
from shunter.local.discovery import PAID_MODELS
from shunter_schemas import LlmCompleted, LlmFailed, LlmRetrying, LlmStarted
from tests.support.servers import new_folder
from tests.support.wires import (
    BREAK,
    STALL,
    Anthropic,
    Compatible,
    Gemini,
    Http,
    OllamaWire,
    OpenAi,
    OpenRouter,
)

pytestmark = pytest.mark.slow

KEY = "sk-test-0123456789abcdef"
EVERY_PROVIDER = pytest.mark.parametrize(
    "wire", [OllamaWire, Compatible, OpenAi, Anthropic, Gemini, OpenRouter], indirect=True
)
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"type": "function", "function": {"name": "weather", "parameters": CITY}}


@pytest.fixture
async def wire(request, stack, postgres_url, tmp_path, monkeypatch):
    stack.tune(first_model_retry=0.01, first_token_factor=2)
    monkeypatch.setenv("TEST_KEY", KEY)
    wire = await request.param(new_folder(tmp_path / "wire")).start()
    model = {"id": wire.id, "api_base": wire.url + wire.path, "api_key_env": "TEST_KEY"}
    model |= {"usd_per_million_input": 1000, "usd_per_million_output": 2000}
    model |= {"max_output_tokens": 100, "attempts": 2, "timeout": 1}
    await stack.serve_models(models={"m": model}, postgres_url=postgres_url)
    yield wire
    await wire.stop()


async def outcome(stack, wire, *replies, **fields):
    """The events of a task's call, to which the server gives these replies."""
    wire.replies, wire.requests = list(replies), []
    return await stack.ask("m", **fields)


@EVERY_PROVIDER
async def test_text_tool_calls_and_schemas(stack, wire):
    history = await outcome(stack, wire, wire.text("Hel", "lo 🐝"))
    done = history.one(LlmCompleted)
    assert (done.text, done.response.usage.total_tokens) == ("Hello 🐝", 18)
    assert float(done.cost_usd) == (0.0042 if isinstance(wire, OpenRouter) else 0.025)
    assert (done.response.model_version, done.cost_estimated) == ("m-2026", False)
    assert (wire.asked_path, wire.output_cap(wire.requests[0])) == (wire.route, 100)
    assert KEY in wire.headers[wire.key_header]

    history = await outcome(stack, wire, wire.text("Once upon", ending="length"))
    assert history.one(LlmCompleted).cut

    call = wire.tool_call("weather", {"city": "Brno"})
    history = await outcome(stack, wire, call, tools=[WEATHER])
    (made,) = history.one(LlmCompleted).tool_calls
    assert (made.name, made.arguments) == ("weather", {"city": "Brno"})

    result = {"role": "tool", "tool_call_id": made.id, "content": "Sleet"}
    use = {"id": made.id, "function": {"name": made.name, "arguments": made.arguments}}
    messages = [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "tool_calls": [use]},
        result,
    ]
    history = await outcome(stack, wire, wire.text("Wet."), tools=[WEATHER], messages=messages)
    sent = json.dumps(wire.requests[0])
    assert (history.one(LlmCompleted).text, "Brno" in sent, "Sleet" in sent) == ("Wet.", True, True)

    format = {"type": "json_schema", "json_schema": {"name": "place", "schema": CITY}}
    history = await outcome(stack, wire, wire.text('{"city":', '"Brno"}'), response_format=format)
    assert history.one(LlmCompleted).parsed == {"city": "Brno"}
    assert '"required": ["city"]' in json.dumps(wire.requests[0])


@EVERY_PROVIDER
async def test_an_error_status_is_typed_retried_only_if_that_helps_and_free(stack, wire):
    for status, kind, requests in [
        (400, "request_failed", 1),
        (401, "request_failed", 1),
        (429, "rate_limited", 2),
        (529 if isinstance(wire, Anthropic) else 503, "request_failed", 2),
    ]:
        error = Http(status, wire.error(status, "Their own words."), {"Retry-After": "0.05"})
        history = await outcome(stack, wire, error)
        failed = history.one(LlmFailed)
        assert (failed.failure.kind, len(wire.requests), failed.cost_usd) == (kind, requests, 0)
        assert "Their own words." in failed.failure.message
        if status == 429:
            assert history.one(LlmRetrying).wait == 0.05


@EVERY_PROVIDER
async def test_a_stream_that_fails_breaks_or_stalls_is_retried_and_charged_as_estimated(
    stack, wire
):
    for end in (wire.error_in_stream(), BREAK, STALL):
        history = await outcome(stack, wire, [*wire.start_of("Half"), end], wire.text("Whole"))
        retrying, first = history.one(LlmRetrying), history.of(LlmStarted)[0]
        assert (history.one(LlmCompleted).text, retrying.failure.kind) == (
            "Whole",
            "request_failed",
        )
        assert (retrying.cost_usd, retrying.cost_estimated) == (first.reserved_usd, True)
    assert retrying.failure.code == "stalled"


@pytest.mark.parametrize("wire", [Compatible, OpenAi, Anthropic, Gemini, OpenRouter], indirect=True)
async def test_a_safety_block_is_final(stack, wire):
    history = await outcome(stack, wire, wire.text("Well", ending="blocked"))
    assert (history.one(LlmFailed).failure.kind, len(wire.requests)) == ("safety_blocked", 1)


@pytest.mark.parametrize("wire", [Gemini], indirect=True)
async def test_geminis_ways_to_say_nothing_are_distinct(stack, wire):
    usage = {"usageMetadata": wire.usage}
    failures = []
    for document in (
        {"promptFeedback": {"blockReason": "SAFETY"}, **usage},
        {"candidates": [], **usage},
        wire.candidate(None, "MALFORMED_FUNCTION_CALL"),
        wire.candidate({"text": "Let me call"}, "MALFORMED_FUNCTION_CALL"),
        wire.candidate({"text": ""}, "STOP"),
    ):
        failure = (await outcome(stack, wire, [document])).one(LlmFailed).failure
        failures.append(failure.code if failure.kind != "safety_blocked" else failure.kind)
    assert failures == ["safety_blocked", "no_candidate", *["malformed_call"] * 2, "empty"]


@pytest.mark.parametrize("wire", [Gemini], indirect=True)
async def test_a_thought_signature_goes_back_after_an_approval_and_a_restart(stack, wire):
    triaged = json.dumps({"kind": "direct_command", "complexity": "simple", "language": "English"})
    signed = wire.tool_call(
        "schedule_task", {"text": "Hi", "cron": "0 0 1 1 *"}, thoughtSignature="c2lnbmVk+/=="
    )
    wire.replies = [wire.text(triaged), signed]
    stack.configure(settings={"approval_threshold_usd": 50, "monthly_budget_usd": 500})
    await stack.stop("llm")
    await stack.start("triage", "planner", "executor", "approval", "llm")
    id = await stack.submit(project="app")
    (request,) = await stack.pending()
    await stack.stop("llm"), await stack.stop("executor")
    wire.replies = [wire.text("It is 4711.")]
    await stack.start("executor", "llm")
    await stack.answer(request)

    assert (await stack.finished(id)).closing.answer == "It is 4711."
    parts = [part for turn in wire.requests[-1]["contents"] for part in turn["parts"]]
    assert [part["thoughtSignature"] for part in parts if "thoughtSignature" in part] == [
        "c2lnbmVk+/=="
    ]


@pytest.mark.parametrize(
    ("wire", "words"),
    [
        (Compatible, "Invalid schema at 'tools[1].function.parameters'."),
        (OpenAi, "Invalid schema at 'tools[1].function.parameters'."),
        (Anthropic, "tools.1.custom.input_schema: JSON schema is invalid."),
        (Gemini, "Unknown name \"const\" at 'tools[0].function_declarations[1].parameters'"),
    ],
    indirect=["wire"],
)
async def test_a_tool_schema_that_the_provider_rejects_is_refused_by_name(stack, wire, words):
    tools = [{"type": "function", "function": {"name": "fine"}}, WEATHER]
    history = await outcome(stack, wire, Http(400, wire.error(400, words)), tools=tools)
    assert 'rejects the schema of tool "weather"' in history.one(LlmFailed).failure.message


@pytest.mark.parametrize("wire", [Gemini], indirect=True)
async def test_a_tool_schema_is_adapted_to_what_gemini_takes(stack, wire):
    schema = {
        "type": "object",
        "properties": {"at": {"$ref": "#/$defs/City"}},
        "$defs": {"City": CITY},
    }
    tool = {
        "type": "function",
        "function": {"name": "go", "parameters": schema | {"additionalProperties": False}},
    }
    await outcome(stack, wire, wire.text("OK"), tools=[tool])
    sent = json.dumps(wire.requests[0]["tools"])
    assert ("city" in sent, "$ref" in sent, "additionalProperties" in sent) == (True, False, False)


@pytest.mark.parametrize("wire", [Compatible, OpenAi], indirect=True)
async def test_embeddings_are_paid_for_by_their_tokens(stack, wire):
    data = [{"object": "embedding", "index": n, "embedding": [n, 0.5]} for n in (0, 1)]
    usage = {"prompt_tokens": 4, "total_tokens": 4}
    wire.replies = [Http(200, {"object": "list", "model": "m", "data": data, "usage": usage})]
    body = {"model": "m", "input": ["a", "b"], "dimensions": 2}
    reply = (await stack.http.post("/v1/embeddings", json=body)).json()
    assert [row["embedding"] for row in reply["data"]] == [[0, 0.5], [1, 0.5]]
    assert wire.requests[0]["dimensions"] == 2
    assert (await stack.http.get("/v1/costs")).json()["spent_usd"] == 0.004


@pytest.mark.parametrize("wire", [OllamaWire, Compatible], indirect=True)
async def test_reasoning_in_tags_stays_apart_from_the_answer_over_many_chunks(stack, wire):
    history = await outcome(stack, wire, wire.text("<think>One, ", "two", ".</think>", "Three"))
    response = history.one(LlmCompleted).response
    assert (response.reasoning, response.text) == ("One, two.", "Three")


@pytest.mark.parametrize("wire", [Compatible], indirect=True)
async def test_a_compatible_servers_own_spellings_are_understood(stack, wire):
    use = {"function": {"name": "weather", "arguments": {"city": "Brno"}}}
    chunks = [
        {"choices": [{"delta": {"reasoning": "Hm."}}], "usage": {"prompt_tokens": None}},
        {"choices": [{"delta": {"tool_calls": [use]}, "finish_reason": "stop"}]},
        {"usage": {"prompt_tokens": 2, "completion_tokens": 3}},
    ]
    done = (await outcome(stack, wire, chunks, tools=[WEATHER])).one(LlmCompleted)
    assert (done.response.reasoning, done.response.usage.total_tokens) == ("Hm.", 5)
    assert done.tool_calls[0].arguments == {"city": "Brno"}


@pytest.mark.parametrize(
    ("sent", "kept"), [("network_error", "error"), ("MALFORMED_FUNCTION_CALL", "malformed_call")]
)
def test_litellm_still_reads_the_table_of_finish_reasons_that_is_patched(sent, kept):
    importlib.import_module("shunter.llm.providers.lite_llm")
    helpers = importlib.import_module("litellm.litellm_core_utils.core_helpers")
    assert helpers.map_finish_reason(sent) == kept


def test_no_default_model_is_being_retired_and_doctor_warns_of_one_that_is():
    def warning(id):
        return doctor._retirement("m", ModelConfig(id=id))

    assert [warning(id) for id in PAID_MODELS.values()] == [None] * len(PAID_MODELS)
    assert "ended openai/gpt-5-mini on 2026-12-11" in warning("openai/gpt-5-mini").detail
