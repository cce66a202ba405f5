import asyncio

import pytest

from shunter.executor.project.folder import Project
from shunter.testing import Gate, Reply, ScriptedModel, call
from shunter_schemas import (
    GoalStarted,
    LlmDelta,
    LlmFailed,
    LlmRequested,
    LlmRetrying,
    TaskCancelled,
    ToolFailed,
    ToolStarted,
)
from tests.support.scripts import direct, planned, simple
from tests.support.waiting import until


async def cancelled(stack, id):
    assert (await stack.http.post(f"/v1/tasks/{id}/cancel")).status_code == 202
    history = await stack.finished(id)
    assert isinstance(history.closing, TaskCancelled)
    return history


@pytest.mark.parametrize("script", [simple, lambda reply: direct().when("", reply)])
async def test_a_cancel_stops_the_model_and_the_text_already_shown_remains(stack, script):
    await stack.run(script(Reply(["A mutex", " never ends"], gate=(gate := Gate()))))
    id = await stack.submit(metadata={"k": 1})
    await until(lambda: gate.held)
    await stack.seen(LlmDelta, id)

    history = await cancelled(stack, id)
    assert gate.held == 0
    assert (history.closing.answer, history.closing.metadata) == ("A mutex", {"k": 1})
    assert history.one(LlmFailed).response.text == "A mutex"
    assert history.types[-1] == "task.cancelled"
    assert (await stack.http.post(f"/v1/tasks/{id}/cancel")).json()["state"] == "cancelled"


async def test_a_cancel_stops_triage(stack):
    gate = Gate()
    await stack.run(ScriptedModel().when("", Reply("{}", gate=gate), schema="triage"))
    id = await stack.submit()
    await until(lambda: gate.held)
    assert (await cancelled(stack, id)).closing.answer == ""
    assert gate.held == 0


async def test_independent_goals_run_at_once_and_a_cancel_stops_them_all(stack):
    await stack.run(planned(a=[], b=[], c=["a"]).when("", Reply("Working", gate=(gate := Gate()))))
    id = await stack.submit()
    await until(lambda: gate.held == 2)

    history = await cancelled(stack, id)
    assert gate.held == 0
    assert [started.goal for started in history.of(GoalStarted)] == ["a", "b"]


async def test_a_cancel_stops_a_tool(stack, monkeypatch):
    stopped = asyncio.Event()

    async def search(*_):
        try:
            await asyncio.Event().wait()
        finally:
            stopped.set()

    monkeypatch.setattr(Project, "search", search)
    await stack.run(direct().when("", call("search_files", query="x")))
    id = await stack.submit(project="app")
    await stack.seen(ToolStarted, id)
    assert (await cancelled(stack, id)).one(ToolFailed).failure.kind == "cancelled"
    assert stopped.is_set()


async def test_a_cancel_does_not_wait_behind_other_calls(stack):
    stack.configure(concurrency=1)
    await stack.run(model := simple(Reply("Busy", gate=(gate := Gate()))))
    for held in (1, 2):  # One call runs where it enters, and one in its own queue.
        await stack.submit("first")
        await until(lambda held=held: gate.held == held)
    id = await stack.submit("second")
    await stack.seen(LlmRequested, id)

    await cancelled(stack, id)
    gate.open()
    await stack.task("third")
    assert not any(prompt.last == "second" for prompt in model.prompts)


async def test_a_cancel_does_not_wait_for_a_backoff(stack):
    await stack.run(simple(Reply("Slow down.", status=429, headers={"Retry-After": "3600"})))
    id = await stack.submit()
    await stack.seen(LlmRetrying, id)
    assert (await cancelled(stack, id)).one(LlmFailed).attempt == 0


async def test_a_cancelled_task_closes_at_its_deadline_when_a_worker_is_away(stack):
    stack.tune(cancel_deadline=0.5)
    await stack.run(planned(a=[]).when("", "Never."), without=["executor"])
    id = await stack.submit()
    await stack.seen(GoalStarted, id)
    history = await cancelled(stack, id)
    assert history[-1].causedby.endswith("timer-stop")
