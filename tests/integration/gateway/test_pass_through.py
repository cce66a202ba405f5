"""An outside call in its server's own protocol arrives as it was sent, and so does its reply."""

import json

import anthropic
import openai
import pytest

from shunter_schemas import LlmCompleted, LlmFailed, LlmStarted
from tests.support.stack import TOKEN, refusal
from tests.support.wires import (
    BREAK,
    KEY,
    PRICES,
    Anthropic,
    Compatible,
    Http,
    OllamaWire,
    OpenAi,
    OpenRouter,
)

pytestmark = pytest.mark.slow

HI = [{"role": "user", "content": "Hi"}]
ODD_SCHEMA = {
    "type": "object",
    "properties": {"a": {"pattern": r"^[^\p{Cc}]$"}, "b": {"items": [{}]}},
}
NEXT_YEAR = {"reasoning_effort": "high", "min_p": 0.1, "not_yet_invented": {"deep": [1, None]}}
ROUTES = {Compatible: "/v1/chat/completions", OpenAi: "/v1/chat/completions"}
ROUTES |= {
    OpenRouter: "/v1/chat/completions",
    Anthropic: "/v1/messages",
    OllamaWire: "/ollama/api/chat",
}


def post(stack, path, **body):
    return stack.http.post(path, json={"model": "m", "messages": HI, **body})


async def events(stack, response):
    return await stack.history(response.headers["x-shunter-call"])


@pytest.mark.parametrize("kind", ROUTES)
async def test_the_body_and_the_stream_are_unchanged(stack, serve, kind):
    wire = await serve(kind)
    wire.replies = [documents := wire.text("<think>Hm</think>", '```\n<tool_call>{"name": "f"}')]
    tools = [{"type": "function", "function": {"name": "f", "parameters": ODD_SCHEMA}}]
    body = {"messages": HI, "stream": True, "max_tokens": 100_000, "tools": tools, **NEXT_YEAR}
    response = await post(stack, ROUTES[kind], **body)
    assert wire.requests == [body | {"model": wire.id.partition("/")[2]}]
    assert response.text == "".join(map(wire.frame, documents)) + wire.last_frame
    assert "x-shunter-ignored" not in response.headers
    assert (KEY in wire.headers[wire.key_header], TOKEN in str(wire.headers)) == (True, False)
    done = (await events(stack, response)).one(LlmCompleted)
    assert (done.text, done.response.usage.total_tokens) == (
        '<think>Hm</think>```\n<tool_call>{"name": "f"}',
        18,
    )


async def test_a_body_that_shunter_cannot_read_and_an_empty_reply_pass(stack, serve):
    choice = {"index": 0, "message": {"content": None}, "finish_reason": "stop", "logprobs": [1]}
    wire = await serve(Compatible, Http(200, reply := {"choices": [choice], "new": True}))
    body = {"messages": [{"role": "narrator", "content": 7}], "n": 2, "max_tokens": -1}
    assert (await post(stack, "/v1/chat/completions", **body)).json() == reply
    assert wire.requests == [body | {"model": "m"}]


async def test_large_bodies_travel_whole_and_no_image_is_stored(stack, serve):
    data, text = "iVBOR" + "A" * 9_000_000, "é" * 900_000
    wire = await serve(Compatible, Http(200, {"choices": [{"message": {"content": text}}]}))
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}
    response = await post(
        stack, "/v1/chat/completions", messages=[{"role": "user", "content": [image]}]
    )
    assert response.json()["choices"][0]["message"]["content"] == text
    assert wire.requests[0]["messages"][0]["content"] == [image]
    (message,) = (await events(stack, response)).one(LlmStarted).chat.messages
    assert message.images[0].url == "data:image/png;base64"


@pytest.mark.parametrize(
    ("kind", "added"),
    [
        (
            Compatible,
            {
                "temperature": 0.3,
                "max_tokens": 50,
                "top_k": 5,
                "chat_template_kwargs": {"enable_thinking": False},
            },
        ),
        (
            OllamaWire,
            {"options": {"temperature": 0.3, "num_predict": 50, "top_k": 5}, "think": False},
        ),
    ],
)
async def test_only_what_the_config_states_is_added(stack, serve, kind, added):
    wire = await serve(
        kind, temperature=0.3, max_output_tokens=50, think=False, options={"top_k": 5}
    )
    wire.replies = [wire.text("Hi")]
    await post(stack, ROUTES[kind])
    assert wire.requests[0] == {"model": "m", "messages": HI, **added}

    own = {"temperature": 1, "top_k": 9, "max_tokens": 99, "num_predict": -1}
    response = await post(stack, ROUTES[kind], **own, options=own)
    sent, limit = wire.requests[1], "max_tokens" if kind is Compatible else "num_predict"
    sent = sent if kind is Compatible else sent["options"]
    assert (sent["temperature"], sent["top_k"], sent[limit]) == (1, 9, 50)
    assert response.headers["x-shunter-ignored"] == limit


@pytest.fixture
def paid_server(serve, postgres_url):
    settings = {"monthly_budget_usd": 10**6}
    return lambda kind: serve(
        kind, config={"postgres_url": postgres_url, "settings": settings}, **PRICES
    )


async def test_a_paid_call_gets_a_cap_and_is_charged_by_a_usage_that_its_caller_does_not_see(
    stack, paid_server
):
    wire = await paid_server(OpenAi)
    wire.replies = [wire.text("Hi")]
    response = await post(stack, "/v1/chat/completions", stream=True, n=3)
    sent, history = wire.requests[0], await events(stack, response)
    assert (sent["max_completion_tokens"], sent["stream_options"]) == (
        8192,
        {"include_usage": True},
    )
    assert "usage" not in response.text
    assert float(history.one(LlmCompleted).cost_usd) == 0.025
    assert history.one(LlmStarted).reserved_usd > 3 * 8192 * 0.002

    await post(stack, "/v1/chat/completions", max_tokens=20_000)
    assert wire.requests[1] == {"model": "gpt-4o", "messages": HI, "max_tokens": 20_000}
    for field, value in [("service_tier", "priority"), ("models", ["dearer"]), ("n", "9")]:
        status, message = refusal(await post(stack, "/v1/chat/completions", **{field: value}))
        assert (status, field in message, len(wire.requests)) == (400, True, 2)


async def test_no_field_gets_a_paid_call_round_its_reservation(stack, paid_server):
    wire = await paid_server(Compatible)
    wire.replies = [wire.text("Hi")]
    for limit in ({"n_predict": 1}, {"max_tokens": "99999"}, {"max_tokens": -1}):
        await post(stack, "/v1/chat/completions", **limit, Model="dearer")
        assert (wire.requests[-1]["max_tokens"], "Model" in wire.requests[-1]) == (8192, False)
    by_reference = [{"role": "user", "content": [{"type": "file", "file": {"file_id": "f"}}]}]
    response = await post(stack, "/v1/chat/completions", messages=by_reference, max_tokens=1)
    assert (await events(stack, response)).one(LlmStarted).reserved_usd > 1000


async def test_anthropics_thinking_cache_marks_and_schemas_pass_and_are_priced(stack, paid_server):
    usage = {"input_tokens": 1, "output_tokens": 0, "cache_read_input_tokens": 10}
    usage |= {
        "cache_creation_input_tokens": 100,
        "cache_creation": {"ephemeral_1h_input_tokens": 100},
    }
    content = [
        {"type": "thinking", "thinking": "Hm.", "signature": "s"},
        {"type": "text", "text": "{}"},
    ]
    reply = {"type": "message", "content": content, "stop_reason": "end_turn"}
    wire = await paid_server(Anthropic)
    wire.replies = [Http(200, reply | {"usage": usage | {"output_tokens": 2}})]
    asked = {
        "system": [
            {
                "type": "text",
                "text": "Be brief.",
                "cache_control": {"type": "ephemeral", "ttl": "1h"},
            }
        ],
        "thinking": {"type": "enabled", "budget_tokens": 1024},
        "output_config": {"format": {"type": "json_schema", "schema": {"type": "object"}}},
        "max_tokens": 2000,
        "messages": HI,
    }
    async with anthropic.AsyncAnthropic(base_url=str(stack.http.base_url), api_key=TOKEN) as client:
        message = await client.messages.create(
            model="m", extra_headers={"anthropic-beta": "new"}, **asked
        )
    assert (message.content[0].signature, wire.headers["anthropic-beta"]) == ("s", "new")
    assert wire.requests == [asked | {"model": "claude-sonnet-4-5"}]
    done = (await stack.history()).one(LlmCompleted)
    # 11 tokens at the input's price, 100 at twice that, and 2 of output.
    assert (done.response.reasoning, float(done.cost_usd)) == ("Hm.", 0.215)

    search = [{"type": "web_search_20250305", "name": "web_search"}]
    assert refusal(await post(stack, "/v1/messages", max_tokens=9, tools=search))[0] == 400


async def test_a_servers_error_comes_back_once_and_as_it_is(stack, serve):
    error = {"error": {"message": f"Slow down, {KEY}.", "code": "their_own"}}
    wire = await serve(Compatible, Http(429, error, {"Retry-After": "7"}), Http(401, error))
    response = await post(stack, "/v1/chat/completions", stream=True)
    assert (response.status_code, response.headers["retry-after"], len(wire.requests)) == (
        429,
        "7",
        1,
    )
    assert response.json() == {"error": {"message": "Slow down, [redacted].", "code": "their_own"}}
    assert (await post(stack, "/v1/chat/completions")).status_code == 502


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/responses", "/v1/messages"])
async def test_a_prompt_that_is_too_long_has_the_code_that_clients_act_on(stack, serve, path):
    words = "request (9000 tokens) exceeds the available context size (8192 tokens)"
    await serve(Compatible, Http(400, {"error": {"code": 400, "message": words}}))
    response = await post(stack, path, input="Hi")
    error = response.json()["error"]
    assert (response.status_code, words in error["message"]) == (400, True)
    if path == "/v1/messages":
        assert error["message"].startswith("prompt is too long")
    else:
        assert error["code"] == "context_length_exceeded"


async def test_a_stream_that_fails_midway_ends_with_one_error(stack, serve):
    wire = await serve(Compatible)
    for end, words in [
        (wire.error_in_stream(), "The server had an error."),
        (BREAK, "no whole reply"),
    ]:
        wire.replies = [[*wire.start_of("Half"), end]]
        response = await post(stack, "/v1/chat/completions", stream=True)
        assert [response.text.count(part) for part in ("Half", '"error": {', words)] == [1, 1, 1]
        assert (await events(stack, response)).one(LlmFailed).response.text == "Half"


async def test_rerank_infill_and_audio_go_through_the_queue(stack, serve):
    wire = await serve(Compatible, Http(200, reply := {"text": "Hello", "results": []}), slots=1)
    for path, theirs, body in [
        ("rerank", "/v1/rerank", {"model": "m", "query": "q", "documents": ["d"]}),
        ("infill", "/infill", {"input_prefix": "a", "input_suffix": "c"}),
        ("completions", "/v1/completions", {"model": "m", "prompt": "a", "suffix": "c"}),
        ("audio/speech", "/v1/audio/speech", {"model": "m", "input": "Hi", "voice": "v"}),
    ]:
        assert (await stack.http.post(f"/v1/{path}", json=body)).json() == reply
        assert (wire.asked_path, wire.requests[-1]) == (theirs, body | {"model": "m"})
    async with openai.AsyncOpenAI(base_url=f"{stack.http.base_url}/v1", api_key=TOKEN) as client:
        file = ("a.wav", sound := bytes(range(256)) * 5000)
        assert (
            await client.audio.transcriptions.create(model="m", file=file, language="cs")
        ).text == "Hello"
    assert wire.requests[-1] == {"model": "m", "language": "cs", "file": ("a.wav", sound)}
    assert [span["activity"] for span in (await stack.gpu("server:m"))["recent"]] == ["call"] * 5


async def test_images_are_made_and_edited_through_the_queue(stack, serve):
    picture = {"created": 1, "data": [{"b64_json": "A" * 3_000_000}]}
    wire = await serve(Compatible, Http(200, picture), slots=1)
    async with openai.AsyncOpenAI(base_url=f"{stack.http.base_url}/v1", api_key=TOKEN) as client:
        made = await client.images.generate(model="m", prompt="A bee", size="256x256")
        assert wire.requests[-1] == {"model": "m", "prompt": "A bee", "size": "256x256"}
        file = ("a.png", bytes(range(256)) * 5000)
        edited = await client.images.edit(model="m", prompt="Redder", image=file)
    assert made.to_dict() == edited.to_dict() == picture
    assert wire.asked_path == "/v1/images/edits"
    assert wire.requests[-1] == {"model": "m", "prompt": "Redder", "image": file}
    started = (await stack.history()).of(LlmStarted)
    assert [(e.action, e.chat.messages[0].content) for e in started] == [
        ("image", "A bee"),
        ("image", "Redder"),
    ]


async def test_a_route_that_the_server_lacks_is_refused(stack, serve):
    await serve(OllamaWire)
    status, message = refusal(await post(stack, "/v1/rerank", query="q"))
    assert (status, "nothing like rerank" in message) == (400, True)


async def test_responses_pass_to_a_server_that_is_said_to_have_them(stack, serve):
    text = {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "output_text", "text": "Hi."}],
    }
    usage = {"input_tokens": 3, "output_tokens": 4}
    reply = {"id": "resp_theirs", "object": "response", "output": [text], "usage": usage}
    done = {"type": "response.completed", "response": reply}
    wire = await serve(Compatible, [done], Http(200, reply), protocols=["openai", "responses"])
    body = {"model": "m", "input": "Hi", "include": ["new"]}
    response = await stack.http.post("/v1/responses", json=body | {"stream": True})
    assert json.dumps(done) in response.text
    assert (await events(stack, response)).one(LlmCompleted).response.usage.total_tokens == 7
    await stack.http.post("/v1/responses", json=body | {"previous_response_id": "resp_theirs"})
    assert (wire.asked_path, wire.requests[1]) == (
        "/v1/responses",
        body | {"input": [*HI, text, *HI]},
    )


THINKS = {"type": "enabled", "budget_tokens": 2000}


@pytest.mark.parametrize(
    ("own", "asked", "changed"),
    [
        ({"temperature": 0.3}, {}, {"temperature": 0.3}),
        ({"temperature": 0.3}, {"top_p": 0.5}, {}),
        ({"temperature": 0.3, "options": {"top_k": 5}}, {"thinking": THINKS}, {}),
        ({"think": True, "temperature": 0.3}, {}, {"thinking": THINKS}),
        (
            {"think": True, "id": "anthropic/claude-opus-4-6"},
            {},
            {"thinking": {"type": "adaptive"}},
        ),
        ({"think": True}, {"temperature": 0}, {}),
        ({"think": True}, {"tool_choice": {"type": "any"}}, {}),
        ({"think": True}, {"max_tokens": 100}, {}),
        (
            {"max_output_tokens": 1500},
            {"thinking": THINKS},
            {"max_tokens": 1500, "thinking": THINKS | {"budget_tokens": 1024}},
        ),
    ],
)
async def test_the_config_never_makes_a_call_invalid_for_claude(stack, serve, own, asked, changed):
    wire = await serve(Anthropic, **own)
    wire.replies = [wire.text("Hi")]
    body = {"messages": HI, "max_tokens": 4000, "stream": True, **asked}
    await post(stack, "/v1/messages", **body)
    assert wire.requests[0] | {"model": "m"} == body | changed | {"model": "m"}


async def test_mistral_is_not_asked_for_the_usage_that_it_sends_anyway(stack, paid_server):
    class Mistral(OpenAi):
        id = "mistral/mistral-large-latest"

    wire = await paid_server(Mistral)
    wire.replies = [wire.text("Hi")]
    response = await post(stack, "/v1/chat/completions", stream=True)
    await post(stack, "/v1/messages", max_tokens=9)
    assert ["stream_options" in request for request in wire.requests] == [False, False]
    assert {float(done.cost_usd) for done in (await stack.history()).of(LlmCompleted)} == {0.025}
    assert response.is_success
