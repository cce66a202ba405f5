"""Whatever the order of deliveries, their repeats and the crashes, a task ends validly."""

import asyncio
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shunter.testing import call, error
from shunter_schemas import (
    GoalStarted,
    LlmCompleted,
    LlmRequested,
    LlmStarted,
    TaskCancelled,
    TaskCompleted,
    TaskFailed,
    ToolCompleted,
)
from tests.support.scripts import in_goal, planned
from tests.support.stirring import RANDOM, assert_all_work_ended, stir
from tests.support.world import World

REFERENCE = {"a": [], "b": [], "c": ["a", "b"]}


@st.composite
def graphs(draw):
    ids = "abcd"[: draw(st.integers(1, 4))]
    return {id: [d for d in ids[:n] if draw(st.booleans())] for n, id in enumerate(ids)}


def model_for(graph, failing=()):
    model = planned(**graph)
    for id in failing:
        model.when(in_goal(id), error(400))
    return model.when(lambda p: p.tool_results, "Done.").when("", call("read_file", path="x"))


def expected_states(graph, failing):
    states = {}
    for id, needs in graph.items():
        blocked = any(states[needed] != "completed" for needed in needs)
        states[id] = "skipped" if blocked else "failed" if id in failing else "completed"
    return states


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("app")
    (folder / "x").write_text("x")
    return folder


@settings(max_examples=60)
@given(graph=graphs(), failing=st.sets(st.sampled_from("abcd")), random=RANDOM)
def test_reordered_and_repeated_deliveries_and_crashes_give_the_same_outcome(
    folder, graph, failing, random
):
    async def play():
        world = World(model_for(graph, failing), folder)
        await world.submit()
        await stir(world, random)
        return world.history

    history = asyncio.run(play())

    assert_all_work_ended(history)
    states = expected_states(graph, failing)
    assert {goal.goal: goal.state for goal in history.closing.goals} == states
    assert type(history.closing) is (
        TaskCompleted if set(states.values()) == {"completed"} else TaskFailed
    )
    starts = {"completed": 1, "failed": 2, "skipped": 0}
    assert Counter(started.goal for started in history.of(GoalStarted)) == Counter(
        {id: starts[state] for id, state in states.items()}
    )


@settings(max_examples=60)
@given(cancel_at=st.integers(0, 70), random=RANDOM)
def test_a_cancel_at_any_moment_closes_the_task_once_and_leaves_no_work_open(
    folder, cancel_at, random
):
    async def play():
        world = World(model_for(REFERENCE), folder)
        await world.submit()
        await stir(world, random, cancel_at)
        return world.history

    history = asyncio.run(play())

    assert_all_work_ended(history)
    stopped = "task.stopping" in history.types
    assert type(history.closing) is (TaskCancelled if stopped else TaskCompleted)
    after_closing = history[history.types.index(history.closing.type) :]
    assert not any(isinstance(e.data, LlmRequested | LlmStarted) for e in after_closing)


async def test_a_crash_after_any_append_repeats_no_finished_call(folder):
    undisturbed = await World(model_for(REFERENCE), folder).run()
    for appends in range(1, len(undisturbed)):
        world = World(model := model_for(REFERENCE), folder)
        await world.submit()
        world.log.crash_after = appends
        history = await world.settle()

        assert_all_work_ended(history)
        assert history.closing == undisturbed.closing
        assert len(model.prompts) == len(history.of(LlmCompleted)) == 12
        assert len(history.of(ToolCompleted)) == 3
