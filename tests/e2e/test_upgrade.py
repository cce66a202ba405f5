"""A data folder of each released format, with tasks in flight, under this one."""

import os

import pytest

from benchmarks.released import checked_out
from shunter.testing import Gate, Reply
from tests.support.scripts import ANSWER, NEEDS_AN_ANSWER, NEEDS_APPROVAL, direct, errands
from tests.support.system import alive, descendants
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


@pytest.mark.parametrize("release", ["1f65385", "dbdc2d8"])
def test_it_opens_whole_and_finishes_them(system, release):
    def waiting(id):
        return wait_for(lambda: system.client.task(id).approvals)[0]

    system.data = system.folder / "unverified"  # The release's tasks would diverge.
    held = Reply("Held.", gate=(gate := Gate()))
    with errands(direct().when(lambda prompt: "Hold on" in prompt.last, held)).serve() as url:
        system.use(url, top="takeover_seconds = 3")
        today, system.program = system.program, [checked_out(release)]
        client = system.up().client
        done = client.run("What does a mutex do?", conversation="c").id
        asking = [client.submit(text) for text in (NEEDS_APPROVAL, NEEDS_AN_ANSWER)]
        requests, rows = [*map(waiting, asking)], system.rows(done, 2)
        running = [client.submit(text, conversation="c") for text in ("Hold on", "And then?")]
        client.change_settings({"max_goals": 2})
        key, events = client.add_key("old"), [*client.history(done)]
        wait_for(lambda: gate.held)
        processes = descendants(system.supervisor)
        os.kill(
            next(each["pid"] for each in system.status["processes"] if each["name"] == "llm"), 9
        )
        system.supervisor.terminate()
        wait_for(lambda: not alive(processes), 180)
        system.supervisor.wait(60)
        gate.open()

        system.program = today
        client = system.up().client
        client.decide(requests[0], "approve")
        client.decide(requests[1], "approve", answer="Red")
        ended = [client.wait(id) for id in (*asking, *running)]

    assert [task.state for task in ended] == ["completed"] * 4
    assert [turn.answer for turn in client.turns("c")] == [ANSWER, "Held.", ANSWER]
    assert ([*client.history(done)], system.rows(done, 2)) == (events, rows)
    (schedule,), (kept,) = client.schedules(), client.keys()
    assert (schedule.cron, kept.id) == ("0 9 1 1 *", key.id)
    assert next(each.value for each in client.settings() if each.key == "max_goals") == 2
    assert [*client.dead_letters()] == []
