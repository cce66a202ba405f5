"""The models `shunter` and `shunter/PROJECT`, through the official SDKs."""

import base64
import json
import re

import anthropic
import ollama
import openai
import pytest

from shunter.testing import Gate, Reply, error
from shunter_schemas import TaskCancelled, TaskSubmitted
from tests.support.access import key, ok
from tests.support.documents import picture
from tests.support.scripts import ANSWER, NEEDS_APPROVAL, direct, errands
from tests.support.stack import TOKEN
from tests.support.waiting import until

PICTURE = base64.b64encode(picture()).decode()


def sdk(stack, token=TOKEN):
    return openai.AsyncOpenAI(base_url=f"{stack.http.base_url}/v1", api_key=token)


def chat(text, model="shunter"):
    return {"model": model, "messages": [{"role": "user", "content": text}]}


async def test_each_sdk_gets_a_tasks_answer(stack):
    await stack.run(model := errands())
    url, asked = str(stack.http.base_url), chat("What does a mutex do?", "shunter/app")
    earlier = [{"role": "user", "content": "I am Ann."}, {"role": "assistant", "content": "Hi."}]
    async with sdk(stack) as client:
        names = [each.id async for each in client.models.list()]
        whole = await client.chat.completions.create(
            model="shunter", messages=[*earlier, *asked["messages"]]
        )
        response = await client.responses.create(model="shunter", input="And a lock?")
    async with (
        anthropic.AsyncAnthropic(base_url=url, api_key=TOKEN) as client,
        client.messages.stream(**asked, max_tokens=99) as stream,
    ):
        message = await stream.get_final_message()
    async with ollama.AsyncClient(f"{url}/ollama", headers=stack.http.headers) as client:
        pieces = [piece.message async for piece in await client.chat(**asked, stream=True)]

    assert {"shunter", "shunter/app"} <= set(names)
    assert whole.choices[0].message.content == response.output_text == ANSWER
    assert message.content[-1].text == "".join(piece.content or "" for piece in pieces) == ANSWER
    assert "Taken as a direct command." in "".join(piece.thinking or "" for piece in pieces)
    assert "I am Ann." in model.prompts[1].text
    tasks = (await stack.history()).of(TaskSubmitted)
    assert [task.project for task in tasks] == [None, None, "app", "app"]


async def test_a_stream_links_to_an_approval_and_goes_on_after_it(stack):
    await stack.run(errands())
    text = ""
    async with sdk(stack) as client:
        async for chunk in await client.chat.completions.create(
            **chat(NEEDS_APPROVAL), stream=True
        ):
            text += (piece := (chunk.choices and chunk.choices[0].delta.content) or "")
            if link := re.search("<(.+?)>", piece):
                (asked,) = await stack.pending()
                assert link[1] == f"{stack.http.base_url}/ui/@default/approvals/{asked['id']}"
                await ok(stack.answer(asked))
    assert re.fullmatch(r"This waits for you at .+\n\nDone\. .+", text, re.DOTALL)
    assert len((await ok(stack.http.get("/v1/schedules")))["items"]) == 1


async def test_earlier_images_come_along_unless_they_could_not_be_sent(stack):
    def showing(url):
        return {"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}

    await stack.run(errands())
    seen = {"role": "assistant", "content": "I see."}
    earlier = [
        showing(f"data:image/png;base64,{PICTURE}"),
        seen,
        showing("https://a.example/b.png"),
        seen,
    ]
    async with sdk(stack) as client:
        messages = [*earlier, *chat("Which colour has it?")["messages"]]
        await client.chat.completions.create(model="shunter", messages=messages)
    (file,) = (await stack.history()).one(TaskSubmitted).files
    assert (file.name, file.data) == ("attachment-1.png", PICTURE)


async def test_a_schema_gives_checked_json(stack):
    await stack.run(errands().when("", {"bees": 42}, schema="result"))
    shape = {"type": "object", "properties": {"bees": {"type": "integer"}}, "required": ["bees"]}
    format = {"type": "json_schema", "json_schema": {"name": "count", "schema": shape}}
    async with sdk(stack) as client:
        reply = await client.chat.completions.create(**chat("Count"), response_format=format)
    assert json.loads(reply.choices[0].message.content) == {"bees": 42}


async def test_the_stop_button_cancels_the_task(stack):
    await stack.run(direct().when("", Reply("Late.", gate=(gate := Gate()))))
    async with sdk(stack) as client:
        stream = await client.chat.completions.create(**chat("Wait"), stream=True)
        await until(lambda: gate.held)
        await stream.close()
    await stack.seen(TaskCancelled)


async def test_a_failed_task_is_an_error_that_no_sdk_repeats(stack):
    await stack.run(direct().when("", error(400, "The model is cross.")))
    async with sdk(stack) as client:
        with pytest.raises(openai.InternalServerError, match="The model is cross"):
            await client.chat.completions.create(**chat("Hi"))
    assert len((await stack.history()).of(TaskSubmitted)) == 1


async def test_a_key_reaches_only_its_own_projects_and_needs_both_roles(stack):
    await stack.run(errands())
    rival, blind = await key(stack.http, "rival"), await key(stack.http, "default", "submit")
    async with sdk(stack, rival.token) as client:
        assert "shunter/app" not in [each.id async for each in client.models.list()]
        with pytest.raises(openai.NotFoundError, match="There is no model"):
            await client.chat.completions.create(**chat("Hi", "shunter/app"))
    async with sdk(stack, blind.token) as client:
        with pytest.raises(openai.PermissionDeniedError, match="submit and read"):
            await client.chat.completions.create(**chat("Hi"))
    assert not (await stack.history()).of(TaskSubmitted)
