"""The consumer loop, with handlers made for the purpose."""

import asyncio
import json
from collections import Counter

import pytest

from shunter.base.cancellation import stop
from shunter.bus import subjects, timers
from shunter.bus.log import new_envelope
from shunter.bus.subjects import LaneId
from shunter.engine.consumer import MAX_FAILURES, Consumer, Queue
from shunter.engine.handler import Handler, RetryLater
from shunter_schemas import DeadLetter, Route, TimerSet
from tests.support.waiting import until

QUEUE = Queue.of_events("work")


class Recorder(Handler):
    def __init__(self):
        self.started, self.finished, self.given_up = Counter(), [], []
        self.running = self.peak = 0
        self.release = asyncio.Event()
        self.up = True

    async def handle(self, delivery):
        body = delivery.payload.decode()
        self.started[body] += 1
        self.running += 1
        self.peak = max(self.peak, self.running)
        try:
            if body.startswith("slow"):
                await self.release.wait()
            if body == "later" and delivery.count <= 2 * MAX_FAILURES:
                raise RetryLater(0.01)
            if body == "poison" or (body == "flaky" and delivery.count == 1):
                raise RuntimeError("boom")
        finally:
            self.running -= 1
        self.finished.append(body)

    async def give_up(self, delivery, failure):
        self.given_up.append(failure)

    async def available(self):
        return self.up


@pytest.fixture
def handler():
    return Recorder()


@pytest.fixture
async def replica(open_log, config, handler):
    tasks = []

    async def replica(slots=4, queue=QUEUE, **changes):
        consumer = Consumer(
            await open_log(config), config.model_copy(update=changes), queue, handler, slots
        )
        tasks.append(asyncio.create_task(consumer.run()))
        consumer.task = tasks[-1]
        await until(lambda: consumer.ready or not handler.up)
        return consumer

    yield replica
    await stop(*tasks)


async def send(log, *bodies):
    for body in bodies:
        await log.js.publish("shunter.log.default.t.lane.test.sent.work", body.encode())


async def backlog(log):
    info = await log.js.consumer_info(subjects.LOG, QUEUE.name)
    return info.num_pending, info.num_ack_pending


async def drained(log):
    """The server counts a message as pending only a moment after it has stored it."""
    last = await log.js.get_last_msg(subjects.LOG, QUEUE.filter)

    async def is_empty():
        info = await log.js.consumer_info(subjects.LOG, QUEUE.name)
        return info.delivered.stream_seq >= last.seq and await backlog(log) == (0, 0)

    await until(is_empty)


async def test_handlers_that_outlast_the_ack_wait_on_two_replicas_run_once(log, replica, handler):
    await replica(slots=2)
    await replica(slots=2)
    await send(log, *(f"slow-{n}" for n in range(10)))
    await until(lambda: handler.running == 4)
    await asyncio.sleep(2.5)  # The thing under test is that the ack wait of 1 s goes by.
    assert await backlog(log) == (6, 4)  # Nothing was fetched ahead.

    handler.release.set()
    await drained(log)
    assert handler.started == Counter({f"slow-{n}": 1 for n in range(10)})
    assert handler.peak == 4


async def test_a_failure_is_retried(log, replica, handler):
    await replica()
    await send(log, "flaky")
    await drained(log)
    assert (handler.started["flaky"], handler.finished, handler.given_up) == (2, ["flaky"], [])


async def test_waiting_is_not_counted_as_failing(log, replica, handler):
    await replica()
    await send(log, "later")
    await drained(log)
    assert (handler.finished, handler.given_up) == (["later"], [])


async def test_a_message_that_always_fails_becomes_a_dead_letter_and_others_go_on(
    log, replica, handler
):
    await replica()
    await replica()
    await send(log, "poison", "fine")
    await drained(log)

    letter = (await log.envelope(await log.first(subjects.events(type=DeadLetter.type)))).data
    assert (letter.payload, letter.queue) == ("poison", "work")
    assert "RuntimeError: boom" in letter.failure.message
    assert "test_consumer.py" in letter.traceback
    assert handler.given_up == [letter.failure]
    assert (handler.started["poison"], handler.finished) == (MAX_FAILURES, ["fine"])


@pytest.mark.slow
async def test_work_resumes_after_nats_restarts_during_a_fetch(log, nats_server, replica, handler):
    consumer = await replica()
    await send(log, "slow")
    await until(lambda: handler.running)
    nats_server.kill()
    await until(lambda: not consumer.ready)

    nats_server.start()
    await until(lambda: consumer.ready and log.nc.is_connected)
    await send(log, "after")
    await until(lambda: "after" in handler.finished)
    handler.release.set()
    await drained(log)
    assert "slow" in handler.finished


async def test_work_resumes_after_the_consumer_is_deleted(log, replica, handler):
    consumer = await replica()
    await log.js.delete_consumer(subjects.LOG, QUEUE.name)
    await until(lambda: not consumer.ready)
    await send(log, "after")
    await until(lambda: handler.finished == ["after"] and consumer.ready)


async def test_a_stop_finishes_work_that_ends_soon_and_fetches_nothing_new(log, replica, handler):
    consumer = await replica(stop_seconds=60)
    await send(log, "slow")
    await until(lambda: handler.running)
    consumer.task.cancel()
    await until(lambda: not consumer.ready)
    await send(log, "too late")

    handler.release.set()
    await asyncio.wait([consumer.task])
    await consumer._log.nc.flush()
    assert handler.finished == ["slow"]
    assert "too late" not in handler.started


async def test_a_stop_hands_back_other_work_at_once(log, replica, handler):
    leaving = await replica(takeover_seconds=3600)  # So only handing back can bring it again.
    await send(log, "slow")
    await until(lambda: handler.running)
    await replica(takeover_seconds=3600)
    await stop(leaving.task)
    await until(lambda: handler.started["slow"] == 2)


async def test_nothing_is_fetched_while_what_the_handler_needs_is_down(log, replica, handler):
    handler.up = False
    await send(log, "waiting")
    consumer = await replica()
    await until(lambda: log.js.consumers_info(subjects.LOG))
    assert not consumer.ready
    assert await backlog(log) == (1, 0)

    handler.up = True
    await until(lambda: handler.finished == ["waiting"])


async def test_a_timer_fires_once_though_nats_was_killed_meanwhile(
    log, nats_server, replica, handler
):
    lane = LaneId("default", "t", "lane")
    timer = TimerSet(name="deadline", seconds=1, owner=Route(lane="lane", queue="work"))
    cause = new_envelope(timer, lane, 1, "test", None)
    await timers.schedule(log, lane, cause, timer)
    await timers.schedule(log, lane, cause, timer)
    nats_server.kill()
    nats_server.start()

    await replica(queue=Queue.of_timers("work"))
    (fired,) = await until(lambda: handler.finished)
    assert json.loads(fired)["type"] == "timer.fired"
    assert json.loads(fired)["causedby"] == cause.id

    async def nothing_is_left():
        return (await log.js.stream_info(subjects.TIMERS)).state.messages == 0

    await until(nothing_is_left)
    assert len(handler.finished) == 1
