"""Replicas come and go, and NATS loses its leader, while tasks keep arriving."""

import asyncio
import re
from collections import Counter
from functools import partial

import pytest
from starlette.responses import Response

from shunter.base.cancellation import stop
from shunter.bus import subjects
from shunter.bus.connection import retry_on_outage
from shunter.config.root import Config
from shunter.testing import call
from shunter_schemas import DeadLetter, LlmCompleted, TaskClosed, TaskCompleted
from tests.support.loopback import Loopback
from tests.support.scripts import one_goal
from tests.support.servers import Cluster, new_folder
from tests.support.stack import TASK_WORKERS, Stack, sse
from tests.support.waiting import until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]

WORKERS = (*TASK_WORKERS, "ailog")
AT_ONCE = 6


class Load:
    """Keeps some tasks in flight. Each makes one payment, which a bank on loopback counts."""

    def __init__(self, stack, folder):
        self.stack, self.bank = stack, Loopback(folder, self._pay)
        self.submitted, self.closed, self.paid = [], Counter(), Counter()
        self.bank_is_open, self.at_the_bank = asyncio.Event(), 0
        self.bank_is_open.set()
        self._streamed = []

    async def start(self, replicas):
        def act(prompt):
            task = re.search(r"Pay (\S+)\.", str(prompt.messages))[1]
            return "Paid." if prompt.tool_results else call("http__pay", task=task)

        await self.bank.start()
        pay = {"description": "Pay.", "method": "POST", "url": self.bank.url + "/{task}"}
        pay["parameters"] = {"properties": {"task": {"type": "string"}}}
        self.stack.configure(http_tools={"pay": pay}, settings={"require_approval": []})
        self.stack.use(one_goal().when("", act))
        await self.stack.start(*WORKERS * replicas)
        self.stack.http = await self.stack.gateway()
        self._following = asyncio.create_task(self._follow())
        self._submitting = asyncio.create_task(self._submit())
        await self.goes_on()

    async def goes_on(self):
        """Until a task has closed that is not yet submitted now."""
        later = f"t{len(self.submitted)}"
        await until(lambda: self._running() and later in self.closed, 120)

    async def assert_nothing_was_lost_or_repeated(self):
        self._submitting, submitting = None, self._submitting
        await submitting
        await until(lambda: self._running() and len(self.closed) == len(self.submitted), 120)
        assert self.closed == self.paid == Counter(self.submitted)

        everything = await self.stack.history()
        assert not everything.of(DeadLetter)
        assert self._streamed == [envelope.id for envelope in everything][: len(self._streamed)]
        for id in self.submitted:
            (history := everything.in_task(id)).assert_sound()
            assert isinstance(history.closing, TaskCompleted)
            rows = await self.stack.rows(id, calls := len(history.of(LlmCompleted)))
            assert [row["status"] for row in rows].count("success") == calls

    async def close(self):
        await stop(*filter(None, [self._submitting, self._following]))
        await self.bank.stop()

    def _running(self):
        for task in filter(None, [self._submitting, self._following]):
            assert not task.done(), task.result()
        return True

    async def _submit(self):
        while self._submitting:
            body = {"task_id": (id := f"t{len(self.submitted)}"), "text": f"Pay {id}."}
            while (sent := await self.stack.http.post("/v1/tasks", json=body)).status_code == 503:
                pass
            assert sent.is_success, sent.text
            self.submitted.append(id)
            await until(lambda: len(self.submitted) - len(self.closed) < AT_ONCE, 120)

    async def _follow(self):
        closing = {kind.type for kind in TaskClosed.__subclasses__()}
        async with sse(self.stack.http, "/v1/events?after=0") as frames:
            async for _, type, event in frames:
                if type != "llm.delta":
                    self._streamed.append(event["id"])
                if type in closing:
                    self.closed[event["subject"]] += 1

    async def _pay(self, request):
        self.paid[request.path_params["path"]] += 1
        self.at_the_bank += 1
        await self.bank_is_open.wait()
        self.at_the_bank -= 1
        return Response("Done.")


@pytest.fixture
async def loaded(open_log, postgres_url, project, monkeypatch, tmp_path):
    """With the default timeouts, which are what is on trial."""
    loads = []

    async def loaded(replicas, **servers):
        config = Config(postgres_url=postgres_url, **servers)
        stack = Stack(config, await open_log(config), project, monkeypatch)
        loads.append(load := Load(stack, new_folder(tmp_path / "bank")))
        await load.start(replicas)
        return load

    yield loaded
    for load in loads:
        await load.close()
        await load.stack.close()


async def test_replicas_are_added_and_removed_under_load(nats_server, loaded):
    load = await loaded(1, nats_url=nats_server.url, stop_seconds=0)
    stack = load.stack

    # The first replica of each leaves, the executor in the middle of payments.
    load.bank_is_open.clear()
    await until(lambda: load.at_the_bank)
    await stack.start(*WORKERS * 2)
    executor = stack.services["executor"][0]
    leaving = asyncio.gather(*(stack.stop(name, only=0) for name in WORKERS))
    await until(lambda: not executor.ready)
    await until(lambda: load.at_the_bank == AT_ONCE)
    load.bank_is_open.set()
    await leaving

    for name in WORKERS:
        await load.goes_on()
        await stack.stop(name, only=0)
    # With no replica at all, work waits.
    await asyncio.gather(*map(stack.stop, WORKERS))
    await stack.start(*WORKERS)
    await load.goes_on()
    await load.assert_nothing_was_lost_or_repeated()


@pytest.fixture
def own_cluster(tmp_path):
    yield (cluster := Cluster(new_folder(tmp_path / "cluster")))
    for node in cluster.nodes.values():
        node.kill()


async def test_tasks_finish_while_the_logs_leader_is_killed(own_cluster, loaded):
    load = await loaded(2, nats_url=own_cluster.url, nats_replicas=3)

    async def leader():
        return (
            await retry_on_outage(partial(load.stack.log.js.stream_info, subjects.LOG))
        ).cluster.leader

    killed = await leader()
    load.bank_is_open.clear()
    await until(lambda: load.at_the_bank)
    own_cluster.nodes[killed].kill()
    load.bank_is_open.set()

    await load.goes_on()
    await load.assert_nothing_was_lost_or_repeated()
    assert await leader() not in (killed, None)
