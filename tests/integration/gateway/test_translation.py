"""Images, reasoning and schemas between two protocols."""

import json
import re

import anthropic
import ollama
import openai
import pytest

from tests.support.access import key
from tests.support.stack import TOKEN, refusal
from tests.support.wires import STALL, Anthropic, Compatible, Http, OllamaWire

pytestmark = pytest.mark.slow

PNG = "iVBORw0KGgo="
URL = f"data:image/png;base64,{PNG}"
HI = [{"role": "user", "content": "Hi"}]
BLOCK = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}}
PART = {"type": "image_url", "image_url": {"url": URL}}
TEXT = {"type": "text", "text": "Look"}
SHOWN = {
    "/v1/chat/completions": {"messages": [{"role": "user", "content": [PART, TEXT]}]},
    "/v1/messages": {"messages": [{"role": "user", "content": [BLOCK, TEXT]}], "max_tokens": 9},
    "/v1/responses": {
        "input": [{"role": "user", "content": [{"type": "input_image", "image_url": URL}, TEXT]}]
    },
    "/ollama/api/chat": {"messages": [{"role": "user", "content": "Look", "images": [PNG]}]},
}
USE = {"type": "tool_use", "id": "t1", "name": "screenshot", "input": {}}
SCREENSHOT = [
    *HI,
    {"role": "assistant", "content": [USE]},
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t1", "content": [BLOCK]}]},
]


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (Compatible, {"role": "user", "content": [PART, TEXT]}),
        (Anthropic, {"role": "user", "content": [BLOCK, TEXT]}),
        (OllamaWire, {"role": "user", "content": "Look", "images": [PNG]}),
    ],
)
async def test_an_image_goes_from_each_protocol_to_each_server(stack, serve, kind, message):
    wire = await serve(kind)
    wire.capabilities, wire.replies = ["vision"], [wire.text("A bee.")]
    for path, body in SHOWN.items():
        response = await stack.http.post(path, json={"model": "m", "stream": True, **body})
        assert ("A bee." in response.text, wire.requests[-1]["messages"]) == (True, [message]), path


async def test_a_tools_image_follows_its_result(stack, serve):
    wire = await serve(Compatible)
    wire.replies = [wire.text("A bee.")]
    await stack.http.post("/v1/messages", json={"model": "m", "messages": SCREENSHOT})
    *_, result, images = wire.requests[0]["messages"]
    assert (result["role"], images["role"], images["content"][-1]) == ("tool", "user", PART)


async def test_a_model_that_cannot_see_is_told_of_a_tools_image(stack, serve):
    wire = await serve(OllamaWire)
    wire.replies = [wire.text("Well.")]
    response = await stack.http.post("/v1/messages", json={"model": "m", "messages": SCREENSHOT})
    assert response.headers["x-shunter-ignored"] == "images"
    assert "can't see images" in wire.requests[0]["messages"][-1]["content"]


async def test_anthropics_thinking_and_schema_reach_ollama_and_come_back(stack, serve):
    wire = await serve(OllamaWire)
    wire.capabilities, wire.replies = ["thinking"], [[wire._line(thinking="Hm."), *wire.text("{}")]]
    format = {"type": "json_schema", "schema": {"type": "object", "required": ["a"]}}
    asked = {"model": "m", "max_tokens": 99, "thinking": {"type": "adaptive"}}
    asked["output_config"] = {"format": format, "effort": "low"}
    async with anthropic.AsyncAnthropic(base_url=str(stack.http.base_url), api_key=TOKEN) as client:
        async with client.messages.stream(**asked, messages=HI) as stream:
            reply = await stream.get_final_message()
        assert (reply.content[0].thinking, reply.content[1].text) == ("Hm.", "{}")
        turns = [*HI, {"role": "assistant", "content": reply.content}, *HI]
        plain = await client.messages.create(model="m", max_tokens=9, messages=turns)
    assert (wire.requests[0]["think"], wire.requests[0]["format"]) == ("low", format["schema"])
    assert (wire.requests[1]["messages"][1]["thinking"], plain.content[0].text) == ("Hm.", "{}")


async def test_claudes_signed_reasoning_survives_a_tool_loop_in_responses(stack, serve):
    wire = await serve(Anthropic)
    wire.replies = [wire.thought_and_call("Hm.", "c2ln", "weather"), wire.text("Wet.")]
    tools = [{"type": "function", "name": "weather", "parameters": {"type": "object"}}]
    asked = {"model": "m", "tools": tools, "reasoning": {"effort": "low"}}
    async with openai.AsyncOpenAI(base_url=f"{stack.http.base_url}/v1", api_key=TOKEN) as client:
        async with client.responses.stream(**asked, input="Hi") as stream:
            first = await stream.get_final_response()
        thought, call = first.output
        assert (thought.summary[0].text, call.name) == ("Hm.", "weather")
        result = [{"type": "function_call_output", "call_id": call.call_id, "output": "Sleet"}]
        last = await client.responses.create(**asked, input=result, previous_response_id=first.id)
        assert (last.output_text, last.usage.total_tokens) == ("Wet.", 18)

        assert (await client.responses.retrieve(first.id)).output[1].call_id == call.call_id
        await client.responses.delete(first.id)
        unkept = await client.responses.create(**asked, input="Hi", store=False)
        for id in (first.id, unkept.id):
            with pytest.raises(
                openai.BadRequestError,
            ) as missing:
                await client.responses.create(**asked, input="Hi", previous_response_id=id)
            assert missing.value.code == "previous_response_not_found"
    _, said, answered = wire.requests[1]["messages"]
    assert said["content"][0] == {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}
    assert answered["content"][0]["tool_use_id"] == said["content"][1]["id"]


async def test_a_cache_mark_reaches_claude_from_openais_protocol(stack, serve):
    wire = await serve(Anthropic)
    wire.replies = [wire.text("Hi.")]
    marked = [{"role": "user", "content": [TEXT | {"cache_control": {"type": "ephemeral"}}]}]
    response = await stack.chat("m", messages=marked, temperature=1, top_p=0.5, min_p=0.1)
    assert wire.requests[0]["messages"] == marked
    assert response.headers["x-shunter-ignored"] == "top_p, min_p"
    assert not {"top_p", "min_p"} & set(wire.requests[0])


async def test_a_custom_tool_and_a_namespace_are_functions_to_the_model(stack, serve):
    wire = await serve(Compatible)
    wire.replies = [wire.tool_call("patch", {"input": "*** x"}), wire.tool_call("git__log", {})]
    tools = [{"type": "custom", "name": "patch"}, {"type": "web_search"}]
    tools.append(
        {"type": "namespace", "name": "git", "tools": [{"type": "function", "name": "log"}]}
    )
    body = {"model": "m", "input": "Hi", "tools": tools}
    first, second = [await stack.http.post("/v1/responses", json=body) for _ in range(2)]
    assert (
        first.json()["output"][0].items() >= {"type": "custom_tool_call", "input": "*** x"}.items()
    )
    assert second.json()["output"][0].items() >= {"namespace": "git", "name": "log"}.items()
    assert first.headers["x-shunter-ignored"] == "tools.web_search"


async def test_ollamas_raw_and_suffix_reach_a_compatible_server(stack, serve):
    completion = [{"choices": [{"text": "b", "finish_reason": "stop"}]}]
    infill = [{"content": "b"}, {"stop": True, "timings": {"prompt_n": 2, "predicted_n": 1}}]
    wire = await serve(Compatible, completion, infill, Http(404, {}), completion)
    url, headers = f"{stack.http.base_url}/ollama", dict(stack.http.headers)
    async with ollama.AsyncClient(url, headers=headers) as client:
        for asked, path in [
            ({"raw": True}, "/v1/completions"),
            ({"suffix": "c"}, "/infill"),
            ({"suffix": "c"}, "/v1/completions"),
        ]:
            assert ((await client.generate("m", "a", **asked)).response, wire.asked_path) == (
                "b",
                path,
            )
    assert (wire.requests[1]["input_prefix"], wire.requests[1]["input_suffix"]) == ("a", "c")
    assert (wire.requests[3]["prompt"], wire.requests[3]["suffix"]) == ("a", "c")


async def test_a_call_that_was_cut_off_is_not_given_to_be_run(stack, serve):
    wire = await serve(Compatible)
    half = wire.tool_call("remove", {"path": "a"})[:2]
    wire.replies = [[*half, *wire._end("length")]] * 2 + [[*half, *wire._end("tool_calls")]]
    body = {"model": "m", "messages": HI, "input": "Hi"}
    message = (await stack.http.post("/v1/messages", json=body)).json()
    response = (await stack.http.post("/v1/responses", json=body)).json()
    assert (message["content"], message["stop_reason"]) == ([], "max_tokens")
    assert (response["output"], response["status"]) == ([], "incomplete")
    status, words = refusal(await stack.http.post("/v1/messages", json=body))
    assert (status, "malformed arguments" in words) == (502, True)


async def test_a_model_that_is_stated_to_have_no_tools_gets_them_as_a_schema(stack, serve):
    wire = await serve(Compatible, native_tools=False)
    wire.replies = [wire.text(json.dumps({"tool": "weather", "arguments": {"city": "Brno"}}))]
    response = await stack.chat("m", tools=[{"type": "function", "function": {"name": "weather"}}])
    (call,) = response.json()["choices"][0]["message"]["tool_calls"]
    assert call["function"] == {"name": "weather", "arguments": '{"city": "Brno"}'}
    assert "tools" not in wire.requests[0]


async def test_ollama_gets_what_its_own_v1_would_make_of_a_call(stack, serve):
    wire = await serve(OllamaWire)
    wire.capabilities, wire.replies = ["thinking"], [[wire._line(thinking="Hm."), *wire.text("Ok")]]
    called = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": [TEXT, TEXT]},
        {"role": "assistant", "tool_calls": [called]},
        {"role": "tool", "tool_call_id": "c1", "content": "Sleet"},
    ]
    response = await stack.chat("m", messages=messages, max_tokens=-1, reasoning={"effort": "low"})
    (sent,) = wire.requests
    assert (sent["options"], sent["think"]) == ({"temperature": 1, "top_p": 1}, "low")
    assert (sent["messages"][0]["content"], sent["messages"][2]["tool_name"]) == (
        "Look\n\nLook",
        "weather",
    )
    assert not {"truncate", "shift"} & set(sent)
    assert response.json()["choices"][0]["message"]["reasoning"] == "Hm."


async def test_a_pdf_in_anthropics_history_is_named_and_left_out(stack, serve):
    wire = await serve(Compatible)
    wire.replies = [wire.text("Well.")]
    pdf = {"type": "document", "source": BLOCK["source"] | {"media_type": "application/pdf"}}
    result = {"type": "tool_result", "tool_use_id": "t1", "content": [pdf]}
    messages = [*SCREENSHOT[:2], {"role": "user", "content": [result, pdf, TEXT]}]
    response = await stack.http.post("/v1/messages", json={"model": "m", "messages": messages})
    assert response.json()["content"] == [{"type": "text", "text": "Well."}]
    assert response.headers["x-shunter-ignored"] == "messages.content.document"
    assert all("can't read" in each["content"] for each in wire.requests[0]["messages"][2:])


async def test_reasoning_that_was_not_asked_for_is_given_if_it_is_the_whole_reply(stack, serve):
    wire = await serve(OllamaWire)
    wire.replies = [[wire._line(thinking="Hm."), *wire.text(ending="length")]]
    asked = {"model": "m", "max_tokens": 9, "messages": HI}
    client = anthropic.AsyncAnthropic(base_url=str(stack.http.base_url), api_key=TOKEN)
    async with client, client.messages.stream(**asked) as stream:
        replies = [await stream.get_final_message(), await client.messages.create(**asked)]
    assert {(r.content[0].thinking, r.stop_reason) for r in replies} == {("Hm.", "max_tokens")}


@pytest.mark.parametrize(
    ("kind", "path"),
    [(Anthropic, "chat/completions"), (Compatible, "messages"), (Compatible, "responses")],
)
async def test_a_tools_arguments_arrive_while_the_model_writes_them(stack, serve, kind, path):
    wire = await serve(kind)
    begun = wire.tool_call("write", {"path": "a"})[: 5 if kind is Anthropic else 2]
    wire.replies = [[*begun, STALL]]
    body = {"model": "m", "messages": HI, "input": "Hi", "stream": True}
    async with stack.http.stream("POST", f"/v1/{path}", json=body) as response:
        seen = ""
        async for text in response.aiter_text():
            if json.dumps('{"pat') in (seen := seen + text):
                break
    assert re.search(r'"name": "write".*"{\\"pat"', seen, re.DOTALL)


@pytest.mark.parametrize("order", ["0011", "0101", "01t01", "0t011", "00t11"])
async def test_calls_whose_pieces_are_mixed_arrive_whole_in_each_sdk(stack, serve, order):
    wire = await serve(Compatible)
    parts = {
        str(n): [
            {"index": n, "id": f"c{n}", "function": {"name": f"f{n}", "arguments": '{"n"'}},
            {"index": n, "function": {"arguments": f": {n}}}"}},
        ]
        for n in (0, 1)
    }
    deltas = [{"content": "So."} if n == "t" else {"tool_calls": [parts[n].pop(0)]} for n in order]
    wire.replies = [[*map(wire._chunk, deltas), *wire._end("tool_calls")]]
    expected, text = [("f0", {"n": 0}), ("f1", {"n": 1})], "So." * order.count("t")
    client = anthropic.AsyncAnthropic(base_url=str(stack.http.base_url), api_key=TOKEN)
    async with client, client.messages.stream(model="m", max_tokens=9, messages=HI) as stream:
        blocks = (await stream.get_final_message()).content
    assert [(block.name, block.input) for block in blocks if block.type == "tool_use"] == expected
    assert "".join(block.text for block in blocks if block.type == "text") == text
    client = openai.AsyncOpenAI(base_url=f"{stack.http.base_url}/v1", api_key=TOKEN)
    async with client, client.responses.stream(model="m", input="Hi") as stream:
        response = await stream.get_final_response()
    calls = (item for item in response.output if item.type == "function_call")
    assert [(call.name, json.loads(call.arguments)) for call in calls] == expected
    assert response.output_text == text


async def test_a_streamed_call_that_is_cut_off_is_never_done(stack, serve):
    wire = await serve(Compatible)
    wire.replies = [[*wire.tool_call("remove", {"path": "a"})[:2], *wire._end("length")]]
    body = {"model": "m", "input": "Hi", "stream": True}
    text = (await stack.http.post("/v1/responses", json=body)).text
    last = json.loads(text.rpartition("data: ")[2])
    assert ("output_item.done" in text, last["type"]) == (False, "response.incomplete")
    assert last["response"]["output"] == []


async def test_ollamas_silence_while_it_collects_a_tool_call_is_no_stall(stack, serve):
    stack.tune(first_token_factor=100)
    wire = await serve(OllamaWire, timeout=0.2)
    wire.replies = [[*wire.start_of("I will."), 0.6, *wire.tool_call("write", {})]]
    response = await stack.chat("m", tools=[{"type": "function", "function": {"name": "write"}}])
    assert response.json()["choices"][0]["finish_reason"] == "tool_calls"
    assert refusal(await stack.chat("m"))[0] == 504


async def test_an_item_reference_is_resolved_for_the_key_that_made_it(stack, serve):
    wire = await serve(Compatible)
    wire.replies = [wire.text("First.")]
    first = (await stack.http.post("/v1/responses", json={"model": "m", "input": "Hi"})).json()
    reference = {"type": "item_reference", "id": first["output"][0]["id"]}
    body = {"model": "m", "input": [*HI, reference, *HI]}
    assert (await stack.http.post("/v1/responses", json=body)).is_success
    assert wire.requests[1]["messages"][1] == {"role": "assistant", "content": "First."}
    theirs = await stack.http.post(
        "/v1/responses", json=body, headers=await key(stack.http, "acme")
    )
    assert (theirs.status_code, reference["id"] in theirs.text) == (404, True)


async def test_a_default_of_the_config_yields_to_what_a_translated_call_asks_of_claude(
    stack, serve
):
    wire = await serve(Anthropic, temperature=0.3, options={"top_k": 5})
    wire.replies = [wire.text("Hi.")]
    for asked in ({}, {"top_p": 0.5}, {"reasoning_effort": "low"}):
        await stack.chat("m", **asked)
    names = {"temperature", "top_p", "top_k", "thinking"}
    expected = [{"temperature", "top_k"}, {"top_p", "top_k"}, {"thinking"}]
    assert [names & set(request) for request in wire.requests] == expected
