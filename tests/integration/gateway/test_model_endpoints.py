"""The model endpoints, through the official `openai` and `ollama` clients."""

import asyncio
import gzip
import json
import re

import ollama as official
import openai
import pytest
import zstandard
from pydantic import BaseModel

from shunter.testing import Gate, Reply, ScriptedModel, call, error
from shunter_schemas import LlmStarted
from tests.support.ollama import GB
from tests.support.stack import TOKEN, refusal, said
from tests.support.waiting import until

pytestmark = pytest.mark.slow

HI = [{"role": "user", "content": "Hi"}]
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"type": "function", "function": {"name": "weather", "parameters": CITY}}


class Place(BaseModel):
    city: str


@pytest.fixture
async def model(ollama, stack):
    stack.tune(first_model_retry=0.01)
    ollama.weights["embedder:latest"] = GB
    models = {"chatty": ollama.config("a"), "vectors": ollama.config("embedder")}
    await stack.serve_models(
        gpus={"main": {"vram_gb": 24}},
        models=models,
        tiers={"local_fast": "chatty"},
    )
    return ollama.model


@pytest.fixture
async def client(stack, model):
    async with openai.AsyncOpenAI(base_url=f"{stack.http.base_url}/v1", api_key=TOKEN) as client:
        yield client


@pytest.fixture
async def llama(stack, model):
    url = f"{stack.http.base_url}/ollama"
    async with official.AsyncClient(url, headers=dict(stack.http.headers)) as client:
        yield client


async def test_a_chat_carries_its_options_and_is_logged(with_ailog, client, model, stack):
    model.when("", "Hello.")
    parts = [{"type": "text", "text": "Be brief."}]
    raw = await client.chat.completions.with_raw_response.create(
        model="auto", messages=[{"role": "developer", "content": parts}, *HI],
        temperature=0, max_completion_tokens=50, stop="END", seed=7, top_p=0.5, frequency_penalty=0,
    )  # fmt: skip
    reply = raw.parse()
    assert (reply.choices[0].message.content, reply.usage.completion_tokens) == ("Hello.", 3)
    assert model.prompts[0].request["options"] == {
        "temperature": 0, "num_predict": 50, "stop": ["END"], "seed": 7, "top_p": 0.5,
        "frequency_penalty": 0,
    }  # fmt: skip
    (row,) = await stack.rows(raw.headers["x-shunter-call"], 1)
    assert (row["system_prompt"], row["content"], row["tier"]) == (
        "Be brief.",
        "Hello.",
        "local_fast",
    )
    assert (await stack.http.get("/v1/tasks")).json()["items"] == []


async def test_a_stream_gives_text_while_the_model_still_writes(client, model):
    model.when("", Reply(["Hel", "lo."], gate=(gate := Gate())))
    options = {"stream": True, "stream_options": {"include_usage": True}, "tools": [WEATHER]}
    chunks = []
    async for chunk in await client.chat.completions.create(model="chatty", messages=HI, **options):
        gate.open()
        chunks.append(chunk)
    *text, end, usage = chunks
    assert [chunk.choices[0].delta.content for chunk in text] == ["Hel", "lo."]
    assert (end.choices[0].finish_reason, usage.usage.completion_tokens) == ("stop", 3)


async def test_a_tool_loop(client, model):
    model.when("Sleet", "Take a coat.").when("", call("weather", city="Brno"))
    async with client.chat.completions.stream(
        model="local_fast", messages=HI, tools=[WEATHER]
    ) as stream:
        (choice,) = (await stream.get_final_completion()).choices
    (made,) = choice.message.tool_calls
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
    assert (made.function.name, json.loads(made.function.arguments)) == (
        "weather",
        {"city": "Brno"},
    )

    messages = [*HI, choice.message, {"role": "tool", "tool_call_id": made.id, "content": "Sleet"}]
    reply = await client.chat.completions.create(model="auto", messages=messages, tools=[WEATHER])
    assert reply.choices[0].message.content == "Take a coat."


async def test_a_schema_goes_to_the_server(client, model):
    model.when("", {"city": "Brno"})
    reply = await client.chat.completions.parse(model="auto", messages=HI, response_format=Place)
    assert reply.choices[0].message.parsed == Place(city="Brno")
    assert model.prompts[0].request["format"]["required"] == ["city"]


@pytest.mark.parametrize(
    "text",
    ["", '<tool_call>{"name": "weather", "arguments": {}}</tool_call>', "<think>Hm.</think>{bad"],
)
async def test_a_translated_reply_is_neither_repaired_nor_asked_for_again(stack, model, text):
    model.when("", text)
    response = await stack.chat("chatty", tools=[WEATHER], response_format={"type": "json_object"})
    assert response.json()["choices"][0]["message"] == {"role": "assistant", "content": text}
    assert [p.request["options"] for p in model.prompts] == [{"temperature": 1, "top_p": 1}]


async def test_what_a_translation_leaves_out_is_named(with_ailog, stack, model):
    model.when("", "Hi.")
    fields = {"user": "u", "tool_choice": "required", "reasoning_effort": "high", "ü\nx": 1}
    response = await stack.chat("chatty", tools=[WEATHER], min_p=0.1, **fields)
    assert response.headers["x-shunter-ignored"] == "user, ??x, reasoning_effort, tool_choice"
    (row,) = await stack.rows(response.headers["x-shunter-call"], 1)
    assert row["ignored"] == ["user", "ü\nx", "reasoning_effort", "tool_choice"]
    assert model.prompts[0].request["options"]["min_p"] == 0.1


async def test_a_completion_with_a_suffix_goes_to_ollamas_generate(client, model):
    model.when("", Reply(["a + ", "b"]))
    asked = {"model": "chatty", "prompt": "return ", "suffix": "\n", "max_tokens": 9}
    chunks = await client.completions.create(**asked, stream=True)
    assert "".join([chunk.choices[0].text async for chunk in chunks]) == "a + b"
    assert (await client.completions.create(**asked)).choices[0].text == "a + b"
    assert [model.prompts[0].request[name] for name in ("prompt", "suffix")] == ["return ", "\n"]


async def test_a_stream_that_breaks_ends_with_an_error_and_never_repeats_text(client, model):
    model.when("", Reply(["Half"], finish_reason=None), "Another reply.")
    stream = await client.chat.completions.create(model="auto", messages=HI, stream=True)
    assert (await anext(stream)).choices[0].delta.content == "Half"
    with pytest.raises(openai.APIError, match="no whole reply"):
        await anext(stream)


async def test_a_stream_that_is_preempted_is_kept_alive_and_gives_its_text_once(model, stack):
    stack.tune(sse_ping=0.05)
    stack.http = await stack.gateway()
    model.when("now", "At once.").when(
        "", Reply("First try.", gate=(gate := Gate())), "Second try."
    )
    background = stack.chat("auto", priority="background", stream=True)
    await until(lambda: gate.held)
    await asyncio.sleep(8 * stack.config.tuning.sse_ping)
    await stack.chat("auto", "now")
    await until(lambda: len(model.prompts) == 3)
    text = (await background).text
    assert "".join(re.findall(r'"content": "(.*?)"', text)) == "Second try."
    assert (text.startswith(": ping\n\n"), text.endswith("[DONE]\n\n")) == (True, True)


async def test_a_late_error_has_its_status_in_ollamas_protocol(model, stack, ollama):
    stack.tune(sse_ping=0.01)
    stack.http = await stack.gateway()
    model.when("", error(500))
    ollama.load_seconds = 0.3
    response = await stack.http.post("/ollama/api/chat", json={"model": "a", "messages": HI})
    assert (response.status_code, response.json()) == (500, {"error": "Scripted error."})


@pytest.mark.parametrize(
    ("encoding", "pack"), [("gzip", gzip.compress), ("zstd", zstandard.compress)]
)
async def test_a_compressed_body_is_read_within_the_limit(stack, model, encoding, pack):
    def post(content, encoding=encoding):
        headers = {"Content-Encoding": encoding}
        return stack.http.post("/v1/chat/completions", content=content, headers=headers)

    model.when("", "Hello.")
    body = json.dumps({"model": "chatty", "messages": HI}).encode()
    assert said(await post(pack(body[:9]) + pack(body[9:]))) == "Hello."
    assert refusal(await post(pack(b" " * 70_000_000 + body)))[0] == 413
    status, message = refusal(await post(body))
    assert (status, f"not valid {encoding}" in message) == (400, True)
    assert refusal(await post(body, "br"))[0] == 415


async def test_embeddings_are_logged_without_their_vectors(with_ailog, client, stack):
    raw = await client.embeddings.with_raw_response.create(model="vectors", input=["a", "bcd"])
    assert [row.embedding for row in raw.parse().data] == [[1, 0.125], [3, 0.125]]
    (row,) = await stack.rows(raw.headers["x-shunter-call"], 1)
    assert (row["action"], row["status"], row["prompt_tokens"]) == ("embed", "success", 7)
    assert "0.125]" not in repr(row) + repr(await stack.history(deltas=True))


async def test_both_clients_list_the_models(client, llama):
    names = ["chatty", "vectors", "local_fast", "auto", "shunter", "shunter/app"]
    assert [each.id async for each in client.models.list()] == names
    assert (await client.models.retrieve("chatty")).id == "chatty"
    assert [each.model for each in (await llama.list()).models] == [
        "a:latest",
        "embedder:latest",
        *names,
    ]


async def test_a_tier_that_is_set_at_run_time_is_listed(stack, client):
    await stack.http.patch("/v1/settings", json={"tiers.local_large": "chatty"})
    assert "local_large" in [each.id async for each in client.models.list()]


async def test_failures_come_as_each_clients_own_errors_and_nothing_is_asked_again(
    client, llama, model
):
    model.when("busy", error(429, retry_after=0)).when("", error(500))
    client = client.with_options(max_retries=0)
    with pytest.raises(openai.NotFoundError, match='Did you mean "chatty"'):
        await client.chat.completions.create(model="chaty", messages=HI)
    with pytest.raises(openai.AuthenticationError, match="valid token"):
        await client.with_options(api_key="wrong").models.list()
    with pytest.raises(openai.RateLimitError):
        await client.chat.completions.create(
            model="auto", messages=[{"role": "user", "content": "busy"}]
        )
    with pytest.raises(openai.InternalServerError, match="Scripted error"):
        await client.chat.completions.create(model="auto", messages=HI, stream=True)
    assert len(model.prompts) == 2
    with pytest.raises(official.ResponseError, match=r"no model.*404"):
        await llama.chat("chaty", HI)


async def test_what_cannot_be_translated_goes_to_ollamas_own_route(stack, model, ollama):
    assert said(await stack.chat("chatty", logprobs=True)) == "From its own /v1."
    sent = {"route": "v1/chat/completions", "model": "a", "messages": HI, "logprobs": True}
    assert (ollama.requests, ollama.moves) == ([sent], ["load a"])


async def test_bad_input_is_refused_naming_the_cause(stack):
    stack.use(ScriptedModel())
    await stack.serve_models()
    called = {"id": "1", "function": {"name": "f", "arguments": "{"}}
    for fields, words in [
        ({"messages": []}, "messages: List should have at least 1"),
        ({"messages": [{"role": "assistant", "tool_calls": [called]}]}, "not a JSON object"),
        ({"n": 2}, "n: "),
        ({"max_tokens": -2}, "max_tokens: "),
        ({"tool_choice": WEATHER}, "not among the tools"),
        ({"logprobs": True}, "logprobs: "),
        ({"messages": [{"role": "user", "content": [{"type": "input_audio"}]}]}, '"input_audio"'),
    ]:
        status, message = refusal(await stack.chat("auto", **fields))
        assert (status, words in message) == (400, True), message
    for body in ({"model": "auto", "input": "x"}, {"model": "scripted", "input": [[1, 2]]}, []):
        assert refusal(await stack.http.post("/v1/embeddings", json=body))[0] == 400
    assert "X-Shunter-Priority".lower() in refusal(await stack.chat("auto", priority="urgent"))[1]
    assert (await stack.history()).of(LlmStarted) == []


async def test_ollamas_chat_and_generate(llama, model):
    model.when("Sleet", "Take a coat.").when(lambda p: p.tools, call("weather", city="Brno"))
    model.when(lambda p: "format" in p.request, {"city": "Brno"}).when("", Reply(["Hel", "lo."]))

    parts = [
        part async for part in await llama.chat("a", HI, stream=True, options={"num_ctx": 512})
    ]
    assert "".join(part.message.content for part in parts) == "Hello."
    assert (parts[-1].done_reason, parts[-1].eval_count, parts[-1].eval_duration) == (
        "stop",
        3,
        123,
    )
    assert model.prompts[0].request["options"]["num_ctx"] == 512

    asked = (await llama.chat("chatty", HI, tools=[WEATHER])).message
    assert dict(asked.tool_calls[0].function) == {"name": "weather", "arguments": {"city": "Brno"}}
    messages = [*HI, asked, {"role": "tool", "content": "Sleet"}]
    assert (await llama.chat("auto", messages, tools=[WEATHER])).message.content == "Take a coat."

    assert (await llama.generate("a:latest", "Hi", system="Be brief.")).response == "Hello."
    for format in ("json", CITY):
        assert (await llama.generate("a", "Hi", format=format)).response == '{"city": "Brno"}'


async def test_an_indexer_joins_the_queue_under_ollamas_own_model_name(llama, ollama, stack):
    assert (await llama.embed("embedder", ["a", "bcd"])).embeddings == [[1, 0.125], [3, 0.125]]
    assert (await llama.embeddings("embedder", "ab")).embedding == [2, 0.125]
    assert ollama.moves == ["load embedder"]
    assert [started.model for started in (await stack.history()).of(LlmStarted)] == ["vectors"] * 2
