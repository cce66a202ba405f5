"""The real scheduler through a whole day, against the policies of other servers."""

import pytest

from benchmarks import day
from benchmarks.simulator import grouped_by_model
from shunter.llm.gpu.scheduler import schedule

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("load", "seed"), [(0.4, 1), (0.6, 2), (0.4, 6), (0.6, 6)])
def test_no_wait_is_over_its_bound_and_it_swaps_least(load, seed):
    callers = day.workload(load, seed)
    ours, *others = (day.simulate(callers, policy) for policy in day.POLICIES.values())
    assert ours.over_bound == 0
    assert all(ours.swaps < other.swaps for other in others)


def test_saved_slots_shorten_the_chats_waits():
    callers = day.workload(0.4)
    saved, lost = (day.simulate(callers, schedule, caches) for caches in ("saved", "lost"))
    assert sum(saved.waits["chat"]) < 0.8 * sum(lost.waits["chat"])
    assert saved.over_bound == 0


def test_an_overloaded_day_is_not_spent_on_reading_histories_again():
    callers = day.workload(0.6, seed=4)
    ours, grouped = (day.simulate(callers, each, "lost") for each in (schedule, grouped_by_model))
    assert ours.work_hours > 0.98 * grouped.work_hours
    assert max(ours.waits["agent"]) < 1.5 * max(grouped.waits["agent"])
