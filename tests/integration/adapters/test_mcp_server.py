"""The agent as an MCP server, through the official client."""

from contextlib import asynccontextmanager

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from shunter.base.json_schema import violations
from shunter.gateway.adapters.mcp_server import _tool_of
from shunter.testing import ScriptedModel
from shunter_schemas import ActionView
from tests.support.access import key, ok
from tests.support.scripts import ANSWER, NEEDS_APPROVAL, errands


@asynccontextmanager
async def connected(stack, headers=None, **options):
    headers = headers or {"Authorization": stack.http.headers["Authorization"]}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=60, trust_env=False) as http,
        Client(
            streamable_http_client(f"{stack.http.base_url}/mcp", http_client=http), **options
        ) as client,
    ):
        yield client


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_task_runs_to_its_answer_with_progress(stack, mode):
    async def heard(progress, total, message):
        lines.append(message)

    lines = []
    await stack.run(errands())
    async with connected(stack, mode=mode) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        asked = {"text": "What does a mutex do?", "project": "app"}
        result = await client.call_tool("run_task", asked, progress_callback=heard)
        bad = await client.call_tool("run_task", {"text": "Hi", "projekt": "app"})
    assert set(tools) == {"run_task", "follow_task", "list_tasks", "cancel_task"}
    assert "The projects are: app." in tools["run_task"].description
    assert (result.content[0].text, result.structured_content["state"]) == (ANSWER, "completed")
    assert "Taken as a direct command." in lines
    assert (bad.is_error, 'Did you mean "project"' in bad.content[0].text) == (True, True)


@pytest.mark.usefixtures("with_ailog")
async def test_an_approval_is_for_a_person_and_the_task_is_for_its_client(stack):
    await stack.run(errands())
    async with (
        connected(stack) as client,
        connected(stack, await key(stack.http, "rival")) as rival,
    ):
        waiting = await client.call_tool("run_task", {"text": NEEDS_APPROVAL, "task_id": "t"})
        (asked,) = waiting.structured_content["approvals"]
        assert asked["url"] in waiting.content[0].text
        assert waiting.structured_content["instructions"] == waiting.content[0].text
        for tool in ("follow_task", "cancel_task"):
            refused = await rival.call_tool(tool, {"id": "t"})
            assert (refused.is_error, refused.content[0].text) == (True, 'There is no task "t".')
        assert (await rival.call_tool("run_task", {"text": "Hi", "project": "app"})).is_error

        await ok(stack.answer(asked))
        done = await client.call_tool("follow_task", {"id": "t"})
        assert done.content[0].text.startswith("Done.")

        await client.call_tool("run_task", {"text": NEEDS_APPROVAL, "task_id": "u"})
        await client.call_tool("cancel_task", {"id": "u"})
        ended = await client.call_tool("follow_task", {"id": "u"})
        assert (ended.is_error, ended.structured_content["state"]) == (True, "cancelled")
        await stack.rows("u", 2)
        listed = [
            (await each.call_tool("list_tasks")).structured_content for each in (client, rival)
        ]
    assert [[task["id"] for task in each["tasks"]] for each in listed] == [["u", "t"], []]


async def test_a_named_action_is_a_tool(stack, tmp_path):
    (tmp_path / "actions").mkdir()
    action = "---\ndescription: Shouts.\n---\nShout it.\n"
    (tmp_path / "actions" / "shout.md").write_text(action)
    stack.configure(actions_dir=tmp_path / "actions")
    await stack.run(ScriptedModel().when("hello", "HELLO"))
    async with connected(stack, await key(stack.http, "acme", "submit", "read")) as client:
        tools = {tool.name: tool.description for tool in (await client.list_tools()).tools}
        result = await client.call_tool("action_shout", {"input": "hello"})
    assert (tools["action_shout"], result.content[0].text) == ("Shouts.", "HELLO")


def test_an_actions_references_lead_to_its_own_definitions():
    hive = {"type": "object", "properties": {"hive": {"$ref": "#/$defs/Hive"}}}
    hive["$defs"] = {"Hive": {"type": "integer"}}
    action = ActionView.model_construct(name="count", description="", input=hive, variables={})
    schema = _tool_of(action).input_schema
    assert violations(schema, {"input": {"hive": 7}}) == ""
    assert "is not of type 'integer'" in violations(schema, {"input": {"hive": "north"}})
