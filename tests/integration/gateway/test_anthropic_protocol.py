"""Anthropic's protocol, through the official client."""

import anthropic
import pytest

from shunter.testing import Reply, ScriptedModel, ToolUse, call
from tests.support.stack import TOKEN

ASK = {"model": "auto", "max_tokens": 50, "messages": [{"role": "user", "content": "Hi"}]}
WEATHER = {"name": "weather", "input_schema": {"type": "object"}}


@pytest.fixture
def model():
    return ScriptedModel()


@pytest.fixture
async def client(stack, model):
    stack.use(model)
    await stack.serve_models()
    async with anthropic.AsyncAnthropic(base_url=str(stack.http.base_url), api_key=TOKEN) as client:
        yield client


async def test_a_stream_adds_up_to_its_text_and_its_tool_calls(client, model):
    uses = [ToolUse("weather", {"city": city}) for city in ("Brno", "Oslo")]
    model.when("", Reply(["Let me ", "look."], uses))
    async with client.messages.stream(**ASK, system="Be brief.", tools=[WEATHER]) as stream:
        message = await stream.get_final_message()
    text, *calls = message.content
    assert (text.text, message.stop_reason) == ("Let me look.", "tool_use")
    assert [each.input["city"] for each in calls] == ["Brno", "Oslo"]
    assert message.usage.input_tokens > 0
    assert model.prompts[0].messages[0] == {"role": "system", "content": "Be brief."}


async def test_a_tool_loop_keeps_its_order_and_its_ids_apart(client, model):
    model.when("", call("weather"), call("weather"), Reply("Sun", finish_reason="length"))
    messages = list(ASK["messages"])
    for result in ("Cold.", [{"type": "text", "text": "Warm."}]):
        reply = await client.messages.create(**ASK | {"messages": messages}, tools=[WEATHER])
        answer = {"type": "tool_result", "tool_use_id": reply.content[0].id, "content": result}
        messages += [reply.to_dict(), {"role": "user", "content": [answer]}]
    last = await client.messages.create(**ASK | {"messages": messages}, tools=[WEATHER])
    assert (last.content[0].text, last.stop_reason) == ("Sun", "max_tokens")
    assert model.prompts[-1].tool_results == ["Cold.", "Warm."]
    assert len({message.get("tool_call_id") for message in model.prompts[-1].messages[2::2]}) == 2
    counted = await client.messages.count_tokens(model="auto", messages=messages)
    assert counted.input_tokens > 0


async def test_errors_have_anthropics_shape(client):
    pdf = {"type": "document", "source": {"type": "file", "file_id": "f"}}
    with pytest.raises(anthropic.BadRequestError, match="document"):
        await client.messages.create(**ASK | {"messages": [{"role": "user", "content": [pdf]}]})
    with pytest.raises(anthropic.NotFoundError) as missing:
        await client.messages.create(**ASK | {"model": "nobody"})
    assert missing.value.body["error"]["type"] == "not_found_error"
    with pytest.raises(anthropic.AuthenticationError):
        await client.with_options(api_key="wrong").messages.create(**ASK)
