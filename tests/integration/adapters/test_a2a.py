"""The agent over A2A, through the official client."""

import uuid
from contextlib import aclosing, asynccontextmanager

import httpx
import pytest
from a2a import types
from a2a.client import ClientConfig, create_client
from a2a.types import TaskState
from a2a.utils import errors

from shunter.testing import call
from shunter_schemas import ApprovalDecided, TaskSubmitted
from tests.support.access import items, key
from tests.support.scripts import ANSWER, NEEDS_AN_ANSWER, NEEDS_APPROVAL, direct, doing, errands
from tests.support.waiting import until


@asynccontextmanager
async def connected(stack, headers=None, streaming=False):
    """The client finds the endpoint by the card."""
    headers = headers or {"Authorization": stack.http.headers["Authorization"]}
    async with httpx.AsyncClient(headers=headers, timeout=60, trust_env=False) as http:
        config = ClientConfig(httpx_client=http, streaming=streaming)
        yield await create_client(str(stack.http.base_url), config)


async def say(client, text, *parts, **fields):
    fields = {"message_id": uuid.uuid4().hex, "role": types.Role.ROLE_USER, **fields}
    message = types.Message(parts=[types.Part(text=text), *parts], **fields)
    return [each async for each in client.send_message(types.SendMessageRequest(message=message))]


async def task_after(client, text, **fields):
    return (await say(client, text, **fields))[-1].task


async def test_a_task_streams_to_its_answer_and_its_context_is_a_conversation(stack):
    await stack.run(model := errands())
    file = types.Part(raw=b"Forty-two bees.", filename="count.txt", media_type="text/plain")
    async with connected(stack, streaming=True) as client:
        first, *updates, answer, end = await say(client, "I am Ann.", file, context_id="any: text")
        for _ in range(2):
            await say(client, "Who am I?", context_id="any: text", message_id="once")
        stored = await client.get_task(types.GetTaskRequest(id=first.task.id))
    assert first.task.context_id == stored.context_id == "any: text"
    assert any(each.status_update.status.message.parts for each in updates)
    assert answer.artifact_update.artifact.parts[0].text == ANSWER
    assert end.status_update.status.state == stored.status.state == TaskState.TASK_STATE_COMPLETED
    assert "I am Ann." in model.prompts[-1].text
    with_file, _ = (await stack.history()).of(TaskSubmitted)
    assert [each.name for each in with_file.attachments] == ["count.txt"]


async def test_an_approval_and_a_question_are_input_required(stack):
    await stack.run(errands())
    async with connected(stack) as client:
        task = await task_after(client, NEEDS_APPROVAL)
        assert task.status.state == TaskState.TASK_STATE_INPUT_REQUIRED
        with pytest.raises(errors.InvalidParamsError, match='Say "approve 1" or "reject 1"'):
            await say(client, "Yes, but monthly", task_id=task.id)
        assert await items(stack.http, "/v1/schedules") == []
        done = await task_after(client, "Approve.", task_id=task.id)
        assert done.status.state == TaskState.TASK_STATE_COMPLETED
        assert len(await items(stack.http, "/v1/schedules")) == 1

        task = await task_after(client, NEEDS_AN_ANSWER)
        assert "Which colour?" in task.status.message.parts[0].text
        done = await task_after(client, "Red", task_id=task.id)
        assert "Red" in done.artifacts[0].parts[0].text


async def test_an_answer_that_is_sent_again_does_not_reach_the_next_request(stack):
    schedules = [call("schedule_task", text=text, cron="0 9 1 1 *") for text in ("One", "Two")]
    await stack.run(doing(*schedules, call("ask_user", question="Which colour?")))
    async with connected(stack) as client:
        id = (await task_after(client, "Do it")).id
        second = await task_after(client, "approve", task_id=id)
        assert 'Say "approve 2"' in second.status.message.parts[0].text

        with pytest.raises(errors.InvalidParamsError, match="must name its own"):
            await say(client, "approve", task_id=id)
        repeated = await task_after(client, "approve 1", task_id=id)
        assert repeated.status.state == TaskState.TASK_STATE_INPUT_REQUIRED
        with pytest.raises(errors.InvalidParamsError, match="already approved"):
            await say(client, "reject 1", task_id=id)
        assert len(await items(stack.http, "/v1/schedules")) == 1

        await say(client, "Approve 2.", task_id=id)
        with pytest.raises(errors.InvalidParamsError, match='Say "answer 3: "'):
            await say(client, "yes", task_id=id)
        await say(client, "answer 3: Red", task_id=id)
    decisions = (await stack.finished(id)).of(ApprovalDecided)
    assert [each.answer for each in decisions] == [None, None, "Red"]


@pytest.mark.usefixtures("with_ailog")
async def test_a_list_counts_every_page_and_a_subscriber_hears_that_input_is_required(stack):
    async def listed(**fields):
        return await client.list_tasks(types.ListTasksRequest(page_size=2, **fields))

    async def has_all():
        return (await listed(status=TaskState.TASK_STATE_COMPLETED)).total_size == 3

    await stack.run(errands())
    async with connected(stack, streaming=True) as client:
        waiting = await stack.submit(NEEDS_APPROVAL)
        await stack.pending()
        for _ in range(3):
            await stack.task("Hi")
        await until(has_all)

        plain, whole = await listed(), await listed(include_artifacts=True)
        assert (plain.total_size, [len(task.artifacts) for task in plain.tasks]) == (4, [0, 0])
        assert [task.artifacts[0].parts[0].text for task in whole.tasks] == [ANSWER] * 2
        assert (await listed(status=TaskState.TASK_STATE_WORKING)).total_size == 0

        async with aclosing(client.subscribe(types.SubscribeToTaskRequest(id=waiting))) as events:
            first = await anext(events)
        assert first.task.status.state == TaskState.TASK_STATE_INPUT_REQUIRED


async def test_only_its_own_client_sees_a_task_and_only_an_approver_answers(stack):
    await stack.run(errands())
    own, other = await key(stack.http, "acme", "submit", "read"), await key(stack.http, "rival")
    async with connected(stack, own) as client, connected(stack, other) as rival:
        id = (await task_after(client, NEEDS_APPROVAL)).id
        for attempt in (
            rival.get_task(types.GetTaskRequest(id=id)),
            rival.cancel_task(types.CancelTaskRequest(id=id)),
            say(rival, "approve", task_id=id),
        ):
            with pytest.raises(errors.TaskNotFoundError):
                await attempt
        with pytest.raises(errors.InvalidRequestError, match="approve"):
            await say(client, "approve", task_id=id)
        cancelled = await client.cancel_task(types.CancelTaskRequest(id=id))
    assert cancelled.status.state == TaskState.TASK_STATE_CANCELED


async def test_a_client_of_the_earlier_version_is_served(stack):
    await stack.run(errands())
    parts = [{"kind": "text", "text": "Hi"}]
    message = {"kind": "message", "messageId": "m", "role": "user", "parts": parts}
    call = {"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": {"message": message}}
    result = (await stack.http.post("/a2a", json=call)).json()["result"]
    assert result["status"]["state"] == "completed"
    assert result["artifacts"][0]["parts"][0]["text"] == ANSWER


@pytest.mark.slow
@pytest.mark.parametrize(
    ("turns", "verdict"), [(5, "Verified."), (1, "(max_iterations_per_goal).")]
)
async def test_the_verdict_ends_the_answer_and_also_an_error(coding, turns, verdict):
    fix = call("edit_file", path="calc.py", old="a - b", new="a + b")
    model = direct().when(lambda prompt: prompt.tool_results and turns > 1, "Fixed.").when("", fix)
    stack = await coding({}, model, settings={"max_iterations_per_goal": turns})
    async with connected(stack) as client:
        task = await task_after(client, "Fix it", metadata={"project": "app"})
    text = (task.artifacts[0] if task.artifacts else task.status.message).parts[0].text
    assert "The change is on the branch shunter/" in text
    assert text.endswith(verdict)
