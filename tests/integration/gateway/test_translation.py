"""Images, reasoning and schemas between two protocols."""

import json

import anthropic
import ollama
import openai
import pytest

from tests.support.stack import TOKEN, refusal
from tests.support.wires import Anthropic, Compatible, Http, OllamaWire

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


async def test_a_model_that_cannot_see_says_so(stack, serve):
    wire = await serve(OllamaWire)
    wire.replies = [wire.text("Well.")]
    for path, body in SHOWN.items():
        response = await stack.http.post(path, json={"model": "m", **body})
        assert (response.status_code, "can't see images" in response.text) == (400, True)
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
