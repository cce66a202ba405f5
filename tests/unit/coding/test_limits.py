from collections import Counter
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from shunter.bus.subjects import LaneId
from shunter.coding.deadline import Queueing
from shunter.stores.job_queue import Limit, QueuedJob, in_its_round, wait_reason
from shunter_schemas import LlmCompleted, LlmRequested, LlmRetrying, LlmStarted

MOST = {"all": 3, "aider": 1, "openhands": 2, "claude": 3}


def place(seq, agent, priority="foreground", running=False):
    limits = [Limit(of=name, most=MOST[name], reason=name) for name in ("all", agent)]
    return QueuedJob(job=str(seq), priority=priority, seq=seq, limits=limits, running=running)


def test_an_earlier_job_goes_first_and_the_foreground_before_the_background():
    assert wait_reason([place(1, "aider")], place(2, "aider")) == "aider"
    assert wait_reason([place(1, "aider", "background")], place(2, "aider")) is None


def test_clients_take_turns_and_each_keeps_its_own_order():
    line = []
    for client, seq in zip("aaaabbc", (1, 2, 4, 3, 5, 6, 7), strict=True):
        job = place(seq, "aider").model_copy(update={"job": LaneId(client, str(seq), "j").filter})
        line.append(in_its_round(line, job))
    assert [job.seq for job in sorted(line, key=lambda job: job.turn)] == [1, 5, 7, 2, 6, 3, 4]
    assert [in_its_round(line, job) for job in line] == line


def test_a_job_that_cant_start_holds_up_nobody():
    line = [place(1, "aider", running=True), place(2, "aider"), place(3, "aider")]
    assert wait_reason(line, place(4, "openhands")) is None


@given(st.lists(st.sampled_from(["aider", "openhands", "claude"]), min_size=1), st.randoms())
def test_in_whatever_order_jobs_ask_no_limit_is_passed_and_some_job_runs(agents, random):
    line = {seq: place(seq, agent) for seq, agent in enumerate(agents)}
    for seq in random.sample(list(line), len(line)):
        if wait_reason([other for at, other in line.items() if at != seq], line[seq]) is None:
            line[seq] = line[seq].model_copy(update={"running": True})
    taken = Counter(limit.of for each in line.values() if each.running for limit in each.limits)
    assert all(count <= MOST[name] for name, count in taken.items())
    assert line[0].running


def queued(*happenings, now):
    start, queueing = datetime(2026, 1, 1, tzinfo=UTC), Queueing()
    for second, kind, call in happenings:
        time = start + timedelta(seconds=second)
        event = SimpleNamespace(time=time, lane=call, data=kind.model_construct(call=call))
        queueing = queueing.after(event)
    return queueing.until(start + timedelta(seconds=now))


def test_queueing_is_the_time_before_each_start_and_it_counts_while_it_lasts():
    first = [(1, LlmRequested, "a"), (5, LlmStarted, "a"), (6, LlmRetrying, "a")]
    assert queued(*first, now=10) == 8
    assert queued(*first, (8, LlmStarted, "a"), (20, LlmCompleted, "a"), now=99) == 6


def test_an_agent_cant_stop_the_clock_by_keeping_a_second_call_waiting():
    both = [(0, LlmRequested, "a"), (0, LlmRequested, "b"), (2, LlmStarted, "a")]
    assert queued(*both, now=100) == 2
