"""Approvals over HTTP, on a real log."""

import asyncio
from collections import Counter

import pytest

from shunter.bus import subjects
from shunter.bus.log import new_envelope
from shunter.bus.subjects import LaneId
from shunter.testing import call
from shunter_schemas import (
    ApprovalDecided,
    ApprovalProposed,
    ApprovalRequested,
    Question,
    Route,
    TimerSet,
    ToolStarted,
)
from tests.support.scripts import doing, results
from tests.support.stack import TASK_WORKERS, TOKEN
from tests.support.waiting import until

SCHEDULE = call("schedule_task", text="Count the bees", cron="0 9 1 1 *")
ASK = call("ask_user", question="Which hive?")


async def schedules(stack):
    return (await stack.http.get("/v1/schedules")).json()["items"]


async def unfinished(stack):
    """For each consumer with any: the messages that it holds, or has not fetched."""
    consumers = [
        consumer
        for stream in (subjects.LOG, subjects.TIMERS)
        for consumer in await stack.log.js.consumers_info(stream)
        if consumer.config.durable_name
    ]
    return {c.name: n for c in consumers if (n := c.num_ack_pending + c.num_pending)}


async def at_rest(stack):
    return not await unfinished(stack)


async def test_twenty_simultaneous_answers_on_two_replicas_give_one_200_and_one_effect(stack):
    await stack.run(doing(SCHEDULE))
    await stack.start("approval", "executor")
    gateways = [stack.http, await stack.gateway()]
    id = await stack.submit()
    (request,) = await stack.pending()

    def answer(n):
        body = {"decision": "edit", "arguments": {"text": f"No. {n}", "cron": "0 9 1 1 *"}}
        return gateways[n % 2].post(
            f"/v1/approvals/{request['id']}", json=body | {"approver": f"No. {n}"}
        )

    responses = await asyncio.gather(*map(answer, range(20)))
    assert Counter(response.status_code for response in responses) == {200: 1, 409: 19}
    history = await stack.finished(id)
    winner = next(response.json() for response in responses if response.is_success)
    assert [schedule["text"] for schedule in await schedules(stack)] == [winner["decided_by"]]
    assert history.one(ToolStarted).attempt == 1
    assert (winner["state"], winner["decided_at"] > winner["requested_at"]) == ("edited", True)


@pytest.mark.slow
async def test_a_waiting_task_says_so_holds_nothing_and_refuses_bad_answers(stack, with_ailog):
    await stack.run(doing(SCHEDULE))
    id = await stack.submit(priority="background")
    (request,) = await stack.pending()
    assert {
        "task": id,
        "action_type": "schedule_create",
        "reversible": True,
    }.items() <= request.items()
    await stack.seen(TimerSet)
    await until(lambda: at_rest(stack))

    task = (await stack.http.get(f"/v1/tasks/{id}")).json()
    assert (task["state"], task["approvals"]) == ("waiting_approval", [request["id"]])
    assert (await stack.http.get("/v1/tasks?state=waiting_approval")).json()["items"] == [task]
    for body, words in [
        ({"decision": "maybe"}, "decision: it must be 'approve'"),
        ({"decision": "edit"}, "An edit needs either"),
        ({"decision": "approve", "arguments": {}}, 'go with the decision "edit"'),
        ({"decision": "reject", "reasn": "x"}, 'Did you mean "reason"'),
        ({"decision": "edit", "arguments": {"txt": "x" * 2_000_000}}, "'text' is a required"),
        ({"decision": "edit", "arguments": {"text": TOKEN}}, "hold a secret"),
        ({"answer": "No!"}, "This is no question"),
        ([], "must be a JSON object"),
    ]:
        response = await stack.http.post(f"/v1/approvals/{request['id']}", json=body)
        assert (response.status_code, words in response.json()["detail"]) == (422, True)
    for unknown in (f"{id}.2", "nothing", "*.>"):
        assert (await stack.answer({"id": unknown})).status_code == 404

    await stack.answer(request, "reject")
    await stack.finished(id)
    await until(lambda: at_rest(stack))
    assert (await stack.http.get("/v1/tasks?state=waiting_approval")).json()["items"] == []
    assert await schedules(stack) == []


async def test_approvals_are_listed_by_state_and_task_in_pages(stack):
    await stack.run(doing(call("notify_user", note="Hot."), ASK))
    for n, id in enumerate("abc", start=1):
        await stack.submit(task_id=id)
        await stack.pending(n)
    await stack.http.post("/v1/approvals/b.2", json={"answer": "The red one."})
    await stack.http.post("/v1/tasks/c/cancel")
    await stack.finished("c")

    async def listed(**params):
        page = (await stack.http.get("/v1/approvals", params=params | {"limit": 2})).json()
        rest = await listed(**params | {"cursor": page["next"]}) if page["next"] else []
        return [f"{item['id']} {item['state']}" for item in page["items"]] + rest

    assert await listed(state="pending") == ["a.2 pending"]
    assert await listed(state="noted") == ["c.1 noted", "b.1 noted", "a.1 noted"]
    assert await listed(task="b") == ["b.2 approved", "b.1 noted"]
    assert (await stack.http.get("/v1/approvals/c.2")).json()["state"] == "cancelled"
    assert (await stack.answer({"id": "a.1"})).status_code == 409


@pytest.mark.slow
async def test_a_deadline_that_passes_while_everything_is_down_rejects_and_foreground_waits_on(
    stack, nats_server
):
    stack.configure(settings={"background_approval_timeout": "4s"})
    await stack.run(model := doing(ASK))
    foreground, background = [await stack.submit(priority=p) for p in ("foreground", "background")]
    await stack.seen(ApprovalRequested, count=2)
    await stack.seen(TimerSet)
    await until(lambda: at_rest(stack))
    for name in TASK_WORKERS:
        await stack.stop(name)
    nats_server.kill(), nats_server.start()
    await stack.start(*TASK_WORKERS)

    assert (await stack.finished(background)).one(ApprovalDecided).by == "deadline"
    (request,) = await stack.pending()
    await stack.answer(request, answer="The red one.")
    await stack.finished(foreground)
    assert results(model) == ["The user answers: The red one."]


@pytest.mark.slow
@pytest.mark.timeout(400)
async def test_ten_thousand_waiting_approvals_hold_no_unacknowledged_message(stack):
    """The proposals are appended as goals would append them. One in ten has a deadline."""
    await stack.run(doing())

    async def propose(n):
        proposal = ApprovalProposed(
            reply_to=Route(lane="g1", queue="executor"),
            action=Question(text=f"Question {n}"),
            require_approval=(),
            timeout_seconds=None if n % 10 else 3600,
        )
        await stack.log.append(
            new_envelope(proposal, LaneId("default", f"t{n}", "g1"), 1, "test", None), 0
        )

    for start in range(0, 10_000, 100):
        await asyncio.gather(*map(propose, range(start, start + 100)))
    await until(lambda: at_rest(stack), limit=300)

    assert await stack.log.count(subjects.events(type=ApprovalRequested.type)) == 10_000
    assert (await stack.task()).closing.type == "task.completed"
    assert len(await stack.pending()) == 100
    assert (await stack.http.get("/v1/approvals/t9999.1")).json()["state"] == "pending"
