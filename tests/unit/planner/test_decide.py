"""The planner's decisions alone: given these events, what is owed?"""

from functools import reduce

import pytest

from shunter.config.tuning import Tuning
from shunter.planner import decide
from shunter.planner.graph import problems_with
from shunter.planner.state import Plan
from shunter_schemas import (
    CANCELLED,
    CancelRequested,
    Failure,
    Goal,
    GoalSettled,
    GoalSkipped,
    GoalStarted,
    TaskAccepted,
    TaskPlanned,
    TaskStopping,
    TaskSubmitted,
    TimerSet,
)
from tests.support.world import PROMPTS

BROKEN = Failure(kind="request_failed", message="It broke.")


def goal(id, *needs):
    return Goal(id=id, title=f"Goal {id}", depends_on=needs, complexity="simple")


def settled(plan):
    """The plan once it has appended all that it owes, and those events."""
    events = []
    while not plan.closed and (event := decide.next_event(PROMPTS, Tuning(), plan)):
        events.append(event)
        plan = plan.after(event)
    return plan, events


def owed(plan):
    return settled(plan)[1]


def planned(**graph):
    events = [
        TaskSubmitted(text="Do it"),
        TaskAccepted(kind="complex_task", complexity="medium", language="English"),
        TaskPlanned(goals=[goal(id, *needs) for id, needs in graph.items()]),
    ]
    return reduce(Plan.after, events, Plan())


def running(**graph):
    return settled(planned(**graph))[0]


def failed_twice(plan, id):
    retrying, _ = settled(plan.after(GoalSettled(goal=id, failure=BROKEN)))
    return retrying.after(GoalSettled(goal=id, failure=BROKEN))


def test_independent_goals_start_together():
    started = owed(planned(a=[], b=[], c=["a", "b"]))
    assert [(event.goal, event.lane) for event in started] == [("a", "g1"), ("b", "g2")]


def test_a_dependant_waits_for_all_its_dependencies_and_gets_only_their_results():
    plan = running(a=[], b=[], x=[], c=["a", "b"])
    plan = plan.after(GoalSettled(goal="a", result="A")).after(GoalSettled(goal="x", result="X"))
    assert owed(plan) == []

    (started,) = owed(plan.after(GoalSettled(goal="b", result="B")))
    assert [(given.goal, given.detail) for given in started.brief.inputs] == [
        ("a", "A"),
        ("b", "B"),
    ]


def test_a_failed_goal_is_retried_in_a_lane_of_its_own_and_told_why():
    (retry,) = owed(running(a=[], b=["a"]).after(GoalSettled(goal="a", failure=BROKEN)))
    assert isinstance(retry, GoalStarted)
    assert (retry.lane, retry.attempt, retry.brief.earlier_failure) == ("g1-retry", 2, "It broke.")


def test_a_goal_that_fails_twice_skips_only_its_dependants():
    plan = failed_twice(running(a=[], b=[], c=["a"], d=["c"]), "a")
    assert owed(plan) == [GoalSkipped(goal="c", because="a"), GoalSkipped(goal="d", because="c")]


def test_a_stopping_task_cancels_each_open_child_and_sets_a_deadline():
    *cancels, deadline = owed(running(a=[], b=[], c=["a"]).after(TaskStopping(failure=CANCELLED)))
    assert [(type(c), c.child.lane) for c in cancels] == [
        (CancelRequested, "g1"),
        (CancelRequested, "g2"),
    ]
    assert isinstance(deadline, TimerSet)


def test_a_dead_letter_in_a_goal_stops_the_task_instead_of_a_retry():
    dead = Failure(kind="dead_letter", message="A bug.")
    first, *_ = owed(running(a=[], b=[]).after(GoalSettled(goal="a", failure=dead)))
    assert first == TaskStopping(failure=dead)


@pytest.mark.parametrize(
    ("goals", "words"),
    [
        ([], "no goals"),
        ([goal(str(n)) for n in range(6)], "at most 5"),
        ([goal("a"), goal("a")], '"a" is repeated'),
        ([goal("a", "z")], 'unknown goal "z"'),
        ([goal("a", "b"), goal("b", "a")], "cycle: a -> b -> a"),
        ([goal("a", "a")], "cycle: a -> a"),
    ],
)
def test_a_bad_graph_is_named(goals, words):
    (problem,) = problems_with(goals, max_goals=5)
    assert words in problem


def test_a_diamond_is_a_good_graph():
    assert problems_with([goal("a"), goal("b", "a"), goal("c", "a"), goal("d", "b", "c")], 4) == []
