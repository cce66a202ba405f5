"""Schedules. Most tests turn the clock by hand."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from shunter.bus.buckets import Bucket
from shunter.intake.admission import Admission
from shunter.stores.access.keys import Keys
from shunter.stores.schedules import Schedules
from shunter.triage.schedule_runner import ScheduleRunner
from shunter_schemas import NewSchedule, TaskCompleted, TaskSubmitted
from tests.support.scripts import simple

HOURLY = NewSchedule(text="Count the bees", cron="0 * * * *", project="app", missed="all")


def replica(stack):
    return ScheduleRunner(
        Schedules(stack.log.js), Keys(stack.log.js), Admission(stack.log, stack.config)
    )


async def catch_up(schedule_runner, now):
    while await schedule_runner.tick(now):
        pass


async def submitted(stack):
    return [e.subject for e in await stack.history() if isinstance(e.data, TaskSubmitted)]


async def add(stack, new=HOURLY):
    return (await Schedules(stack.log.js).add("default", new, "bees")).next_at


async def test_each_occurrence_runs_once_whatever_the_replicas_and_crashes(stack, monkeypatch):
    first = await add(stack)
    with monkeypatch.context() as patch:  # It dies between submitting and moving on.
        patch.setattr(Bucket, "replace", None)
        with pytest.raises(TypeError):
            await replica(stack).tick(first)
    await asyncio.gather(*(catch_up(replica(stack), first + timedelta(hours=9)) for _ in "123"))

    times = [first + timedelta(hours=n) for n in range(10)]
    assert await submitted(stack) == [f"bees-{time:%Y%m%dT%H%M%SZ}" for time in times]


async def test_only_the_latest_that_was_missed_runs_if_the_schedule_says_so(stack):
    first = await add(stack, HOURLY.model_copy(update={"missed": "latest"}))
    await catch_up(replica(stack), later := first + timedelta(days=3))
    assert await submitted(stack) == [f"bees-{later:%Y%m%dT%H%M%SZ}"]


async def test_a_full_backlog_delays_an_occurrence_and_a_lost_project_is_reported(stack):
    first = await add(stack)
    stack.configure(max_unfinished_tasks=1)
    await catch_up(replica(stack), later := first + timedelta(hours=1))
    (schedule,) = await Schedules(stack.log.js).of("default")
    assert (len(await submitted(stack)), schedule.next_at, schedule.last_error) == (1, later, None)

    stack.configure(projects={})
    await catch_up(replica(stack), later)
    (schedule,) = await Schedules(stack.log.js).of("default")
    assert schedule.next_at > later
    assert 'no project "app"' in schedule.last_error


async def test_a_deleted_schedule_runs_no_more(stack):
    first, schedule_runner = await add(stack), replica(stack)
    await schedule_runner.tick(first - timedelta(seconds=1))
    await Schedules(stack.log.js).delete("default", "bees")
    await catch_up(schedule_runner, first)
    assert await submitted(stack) == []


async def test_a_task_scheduled_over_http_runs_when_it_is_due(stack):
    await stack.run(simple("Done."))
    body = {"id": "once", "text": "Hi", "at": datetime.now(UTC).isoformat(), "metadata": {"a": 1}}
    bodies = (
        body,
        body,
        body | {"text": "Ho"},
        body | {"cron": "* * * * *"},
        body | {"project": "x"},
    )
    statuses = [(await stack.http.post("/v1/schedules", json=each)).status_code for each in bodies]
    assert statuses == [201, 201, 409, 422, 422]

    await stack.seen(TaskCompleted)
    (schedule,) = (await stack.http.get("/v1/schedules")).json()["items"]
    task = (await stack.http.get(f"/v1/tasks/{schedule['last_task']}")).json()
    assert (schedule["next_at"], task["priority"], task["metadata"]) == (
        None,
        "background",
        {"a": 1},
    )
    assert [(await stack.http.delete("/v1/schedules/once")).status_code for _ in "12"] == [204, 404]
