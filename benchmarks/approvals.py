"""What waiting approvals cost a new task: two systems side by side, one with 10,000 of them."""

import asyncio
import json
import statistics

import nats
from nats.aio.client import Client

from shunter.bus import subjects
from shunter.cli.output import show_table
from shunter.local.folder import Running
from shunter.testing import ScriptedModel, call, reference_model, triage

from .harness import PROJECT, say, shunter
from .reference import run_tasks

WAITING = 10_000
ROUNDS = 200
_AT_ONCE = 200
_RISKY = "Count the bees every morning."

MODEL = reference_model(
    after=ScriptedModel()
    .when(_RISKY, triage("direct_command"), schema="triage")
    .when(_RISKY, call("schedule_task", text="Count the bees", cron="0 9 * * *"))
)


def run() -> None:
    """The reference task, on a system with 10,000 waiting approvals and on one with none."""
    config = f'{PROJECT}[models.scripted]\nid = "python/{__name__}:MODEL"'
    with shunter(config) as idle, shunter(config) as loaded:
        asyncio.run(_compare(idle, loaded))


async def _compare(idle: Running, loaded: Running) -> None:
    async with (
        await nats.connect(str(idle.status.nats_url)) as none,
        await nats.connect(str(loaded.status.nats_url)) as many,
    ):
        before = await _medians(none, many)
        await _leave_waiting(many)
        after = await _medians(none, many)
        held = await _unacknowledged(many)
    rows = (
        (count, f"{first * 1000:.1f}", f"{second * 1000:.1f}", f"{second / first:.3f}")
        for count, (first, second) in ((0, before), (WAITING, after))
    )
    show_table(["WAITING IN THE SECOND", "FIRST, MEDIAN MS", "SECOND, MEDIAN MS", "RATIO"], rows)
    print(f"\nUnacknowledged messages with {WAITING} waiting: {held}")


async def _medians(first: Client, second: Client) -> tuple[float, float]:
    """The two take turns, so that the machine's drift hits both alike."""
    seconds: dict[Client, list[float]] = {first: [], second: []}
    for nc in seconds:
        await run_tasks(nc, 32, 32)  # Warms every path.
    for round in range(ROUNDS):
        for nc in (first, second) if round % 2 else (second, first):
            seconds[nc] += await run_tasks(nc, 1, 1)
    return statistics.median(seconds[first]), statistics.median(seconds[second])


async def _leave_waiting(nc: Client) -> None:
    """Whole tasks, each stopped at a risky call. Half are in the background, with a deadline."""
    requests = await nc.subscribe(subjects.events(type="approval.requested"))
    for start in range(0, WAITING, _AT_ONCE):
        for n in range(_AT_ONCE):
            body = {"text": _RISKY, "priority": "background" if n % 2 else "foreground"}
            await nc.publish(subjects.submit("default"), json.dumps(body).encode())
        for _ in range(_AT_ONCE):
            await requests.next_msg(timeout=120)
        if (done := start + _AT_ONCE) % 2000 == 0:
            say(f"{done} wait.")


async def _unacknowledged(nc: Client) -> int:
    streams = (subjects.LOG, subjects.INBOX, subjects.TIMERS)
    consumers = [each for name in streams for each in await nc.jetstream().consumers_info(name)]
    return sum(consumer.num_ack_pending or 0 for consumer in consumers)
