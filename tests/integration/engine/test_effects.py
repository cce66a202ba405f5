"""Effects on a real log, with each delivery made by the test."""

import asyncio
from datetime import UTC, datetime

import pytest

from shunter.base.cancellation import stop
from shunter.bus import subjects
from shunter.bus.log import new_envelope
from shunter.bus.subjects import LaneId
from shunter.config.tuning import Tuning
from shunter.engine.effects import MAX_INTERRUPTIONS, Effects
from shunter.engine.handler import Delivery, Superseded
from shunter.executor.tools.base import Caller, Result, Tool
from shunter.executor.tools.effects import RunTool
from shunter_schemas import Outcome, Route, ToolRequested, ToolSpec
from tests.support.history import History
from tests.support.waiting import until

GOAL = LaneId("default", "t", "g1")


class Bench:
    """A toolbox with one tool, whose runs wait until the test lets them end."""

    def __init__(self, log, idempotent):
        self.log, self.runs = log, []
        spec = ToolSpec(name="act", description="", parameters={})
        self._tool = Tool(spec, self._run, idempotent=idempotent)

    async def caller(self, lane, project):
        return Caller(lane, project, None)

    async def find(self, caller, name):
        return self._tool

    async def _run(self, arguments):
        self.runs.append(result := asyncio.get_running_loop().create_future())
        return Result(text=await result)

    async def request(self):
        reply_to = Route(lane="g1", queue="executor")
        asked = ToolRequested(
            call="g1-tool-1", project=None, tool="act", arguments={}, reply_to=reply_to
        )
        await self.log.append(new_envelope(asked, GOAL, 1, "test", None), after=0)
        self.entry = await self.log.first(GOAL.filter)
        return self

    def deliver(self, count):
        entry, now = self.entry, datetime.now(UTC)
        delivery = Delivery(entry.seq, entry.subject, entry.payload, entry.headers, count, now)
        return asyncio.create_task(Effects(self.log, RunTool(self)).handle(delivery))

    async def started(self, count):
        """Deliver, and wait until the tool runs."""
        before, replica = len(self.runs), self.deliver(count)
        await until(lambda: len(self.runs) > before)
        return replica

    async def history(self):
        entries = self.log.read(subjects.events(lane="g1-tool-1"))
        return History([await self.log.envelope(entry) async for entry in entries])


@pytest.fixture
async def bench(log):
    return await Bench(log, idempotent=True).request()


async def test_a_frozen_replicas_result_is_refused_after_another_took_over(open_log, config):
    blind = Tuning(effect_watch=3600)  # Frozen, it sees nothing.
    log = await open_log(config.model_copy(update={"tuning": blind}))
    bench = await Bench(log, idempotent=True).request()
    frozen, successor = await bench.started(1), await bench.started(2)

    bench.runs[0].set_result("stale")
    with pytest.raises(Superseded):
        await frozen
    bench.runs[1].set_result("fresh")
    await successor

    history = await bench.history()
    assert history.types == ["tool.started", "tool.retrying", "tool.started", "tool.completed"]
    assert history.one(Outcome).result == "fresh"


async def test_a_superseded_replica_stops_its_work(bench):
    superseded, successor = await bench.started(1), await bench.started(2)
    with pytest.raises(Superseded):
        await superseded
    assert bench.runs[0].cancelled()
    await stop(successor)


async def test_a_stale_delivery_does_not_take_over_from_a_later_one(bench):
    current = await bench.started(2)
    with pytest.raises(Superseded):
        await bench.deliver(1)
    bench.runs[0].set_result("done")
    await current
    assert (await bench.history()).types == ["tool.started", "tool.completed"]


async def test_a_finished_effect_is_not_repeated(bench):
    first = await bench.started(1)
    bench.runs[0].set_result("done")
    await first
    await asyncio.gather(bench.deliver(1), bench.deliver(2))
    assert len(bench.runs) == 1


async def test_a_tool_that_acted_before_its_worker_died_ends_as_outcome_unknown(log):
    bench = await Bench(log, idempotent=False).request()
    await stop(await bench.started(1))
    await bench.deliver(2)
    assert len(bench.runs) == 1
    assert (await bench.history()).one(Outcome).failure.kind == "outcome_unknown"


async def test_work_that_keeps_killing_its_worker_ends(bench):
    for count in range(1, MAX_INTERRUPTIONS + 2):
        await stop(await bench.started(count))
    await bench.deliver(MAX_INTERRUPTIONS + 2)
    assert (await bench.history()).one(Outcome).failure.kind == "interrupted"
