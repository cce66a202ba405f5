"""GET /v1/processes, and tasks that wait for a worker with no replica. No PostgreSQL runs here."""

import asyncio
import json
import re
import subprocess
import sys
from contextlib import closing

import pytest

from shunter.base.cancellation import stop
from shunter.bus import subjects
from shunter.bus.log import new_envelope
from shunter.bus.queues import worker_of
from shunter.bus.subjects import LaneId
from shunter.client import Client
from shunter.hosting.replicas import Presence, has_replica
from shunter.hosting.service import Service
from shunter.planner import worker as planner
from shunter.testing import Gate, Reply
from shunter_schemas import LlmStarted, TaskCompleted, TaskSubmitted
from tests.support.coding import FIX, heard
from tests.support.scripts import simple
from tests.support.stack import TOKEN
from tests.support.waiting import until


@pytest.fixture(autouse=True)
def fresh(stack):
    stack.tune(status_refresh=0.02)


async def once(stack, condition):
    """The first answer that meets the condition, with its workers by name."""

    async def met():
        now = (await stack.http.get("/v1/processes")).raise_for_status().json()
        now["workers"] = {worker["name"]: worker for worker in now["workers"]}
        return condition(now) and now

    return await until(met)


async def waiting_for(stack, task):
    return (await stack.http.get(f"/v1/tasks/{task}")).json()["waiting_for"]


async def write(log, client, task, event, after=0):
    lane = LaneId(client, task, "plan")
    return await log.append(new_envelope(event, lane, after, "test", None), after)


async def test_a_task_says_which_missing_worker_it_waits_for_and_goes_on_once_one_runs(stack):
    gate = Gate()
    stack.configure(takeover_seconds=5)
    await stack.run(simple(Reply("Hi.", gate=gate)), without=["planner"])
    id = await stack.submit("Say hi. " * 100)
    now = await once(stack, lambda now: now["workers"]["planner"]["backlog"])
    now = await once(stack, lambda now: now["tasks"][0]["waiting_for"])
    reason = "The planner worker has no replica running. Start one with `shunter worker planner`."
    [task] = now["tasks"]
    assert (task["id"], task["waiting_for"], len(task["text"])) == (id, reason, 200)
    assert await waiting_for(stack, id) == reason
    [queue] = now["workers"]["planner"]["queues"]
    assert (queue["name"], queue["waiting"], bool(queue["waiting_since"])) == ("planner", 1, True)
    absent = [name for name, worker in now["workers"].items() if not worker["replicas"]]
    assert absent == ["planner", "coding", "ailog"]

    await stack.start("planner", "planner")
    await stack.seen(LlmStarted, count=2)
    now = await once(stack, lambda now: len(now["workers"]["planner"]["replicas"]) == 2)
    for name, [service, *_] in stack.services.items():
        assert {worker_of(consumer.queue.name) for consumer in service._consumers} == {name}

    # Triage has done its part, so it is not missed. The call that is cut off is.
    await stack.stop("triage")
    assert await waiting_for(stack, id) is None
    await stack.stop("llm")
    await once(stack, lambda now: "llm worker" in (now["tasks"][0]["waiting_for"] or ""))
    gate.open()
    await stack.start("llm")
    await once(stack, lambda now: (now["tasks"], now["open_tasks"]) == ([], 0))


@pytest.mark.slow
async def test_the_command_prints_tables_and_json(stack):
    stack.http = await stack.gateway()
    id = await stack.submit("Say \x1b[31m hi")
    remote = {"SHUNTER_URL": str(stack.http.base_url), "SHUNTER_TOKEN": TOKEN}

    async def shunter(*words):
        argv = [sys.executable, "-m", "shunter", "processes", *words]
        return await asyncio.to_thread(subprocess.check_output, argv, env=remote, text=True)

    await once(stack, lambda now: now["workers"]["triage"]["backlog"])
    printed = await shunter()
    assert re.search(r"^triage +0 +1 +-$", printed, re.MULTILINE)
    assert re.search(rf"^{id} +queued .* The triage worker has no replica", printed, re.MULTILINE)
    assert "\x1b" not in printed
    assert json.loads(await shunter("--json"))["open_tasks"] == 1


async def test_a_silent_replica_drops_out_and_a_read_only_one_is_never_listed(log, config):
    reader = Service("planner", config, planner.wire, read_only=True)
    reading = asyncio.create_task(reader.run())
    await until(lambda: reader.ready)
    assert not await has_replica(log.js, "planner")
    await stop(reading)

    await Presence(log, 1).announce()  # And never again, as after a kill.
    assert await has_replica(log.js, log.source)

    async def gone():
        return not await has_replica(log.js, log.source)

    await until(gone)


@pytest.mark.parametrize("far_behind", [1, 10_000], ids=["by subjects", "by reading"])
async def test_only_the_callers_oldest_open_tasks_are_listed(stack, far_behind):
    stack.tune(open_tasks_far_behind=far_behind, open_tasks_listed=2)
    log, asked = stack.log, TaskSubmitted(text="Do it")
    await write(log, "acme", "secret", asked)
    seqs = {id: await write(log, "default", id, asked) for id in ("done", "z", "a", "m")}
    await write(log, "default", "done", TaskCompleted(), seqs["done"])
    stack.http = await stack.gateway()
    now = await once(stack, bool)
    assert ([task["id"] for task in now["tasks"]], now["open_tasks"]) == (["z", "a"], 3)
    assert "secret" not in json.dumps(now)

    with (
        Client(str(stack.http.base_url), TOKEN) as client,
        closing(client.follow_processes()) as changes,
    ):
        assert (await asyncio.to_thread(next, changes)).open_tasks == 3
        # A task that retention removes leaves no closing event to read.
        await log.js.purge_stream(subjects.LOG, subject=subjects.events("default", "z"))
        await write(log, "acme", "another", asked)
        listed = (now for now in changes if [task.id for task in now.tasks] == ["a", "m"])
        assert (await asyncio.to_thread(next, listed)).open_tasks == 2
        assert (await asyncio.to_thread(client.processes)).open_tasks == 2


@pytest.mark.slow
async def test_jobs_are_listed_with_their_agents_slots(coding, script):
    stack = await coding({"one": script(f"echo Working; sleep 600; {FIX}")})
    first = await stack.submit(project="app")
    await heard(stack, first, "Working")
    second = await stack.submit(project="app")
    now = await once(stack, lambda now: len(now["jobs"]) == 2)
    assert [
        (job["task"], job["agent"], job["state"], job["waiting_for"]) for job in now["jobs"]
    ] == [
        (first, "one", "running", None),
        (second, "one", "waiting", "agents.one.max_instances allows 1 at a time."),
    ]
    assert now["agents"] == [
        {"name": "one", "enabled": True, "slots": 1, "running": 1, "waiting": 1}
    ]
    theirs = await stack.http.app.state.overview.processes("acme")
    assert (theirs.tasks, theirs.jobs, theirs.agents[0].running) == ((), (), 1)

    for id in (second, first):
        await stack.http.post(f"/v1/tasks/{id}/cancel")
    await once(stack, lambda now: not (now["jobs"] or now["agents"][0]["running"]))
