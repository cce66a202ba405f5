"""Whole tasks, from the planner's side."""

import pytest

from shunter.testing import (
    REFERENCE_TASK,
    Reply,
    ScriptedModel,
    error,
    goals,
    reference_model,
    triage,
)
from shunter_schemas import (
    GoalSkipped,
    GoalStarted,
    LlmStarted,
    TaskCancelled,
    TaskCompleted,
    TaskFailed,
    ToolCompleted,
    Turn,
)
from tests.support.scripts import STEPS, in_goal, planned, simple
from tests.support.world import World


async def test_a_simple_query_is_answered_at_once():
    history = await World(simple("It excludes.")).run("What does a mutex do?", metadata={"k": 1})
    assert isinstance(history.closing, TaskCompleted)
    assert (history.closing.answer, history.closing.metadata) == ("It excludes.", {"k": 1})
    assert [call.action for call in history.of(LlmStarted)] == ["triage", "answer"]


async def test_the_reference_task_takes_12_model_calls_and_3_tool_calls(project):
    model = reference_model()
    history = await World(model, project).run(REFERENCE_TASK)
    assert history.closing.answer == "The survey is complete."
    assert (len(model.prompts), len(history.of(ToolCompleted))) == (12, 3)
    assert min(len(prompt.text) for prompt in model.prompts) > 2000


@pytest.mark.parametrize(
    ("setting", "triaged", "told"),
    [
        ("auto", "Czech", "Czech"),
        ("auto", "Chinese (Traditional)", "Chinese (Traditional)"),
        ("auto", "???? (I'm not sure what this file contains)", "the user's own"),
        ("Finnish", "Czech", "Finnish"),
    ],
)
async def test_the_answer_is_asked_for_in_the_users_language(setting, triaged, told):
    model = ScriptedModel().when("", triage("simple_query", language=triaged), schema="triage")
    await World(model.when("", "Ano.")).run("Je to OK, right?", language=setting)
    assert model.prompts[-1].messages[0]["content"].endswith(told)


async def test_a_users_text_is_never_expanded():
    model = planned(a=[], b=[]).when("", "{{ request }}")
    await World(model).run("Say {{ language }} and {{ nothing }} and \\1")
    assert all("Say {{ language }} and {{ nothing }} and \\1" in p.text for p in model.prompts)
    assert "\n{{ request }}" in model.prompts[-1].text


@pytest.mark.parametrize("context", ["I keep bees.", [Turn(role="user", content="I keep bees.")]])
async def test_the_context_reaches_every_call(context):
    model = planned(a=[]).when("", "Done.")
    await World(model).run(context=context)
    assert all("I keep bees." in prompt.text for prompt in model.prompts)


async def test_the_model_is_told_what_is_wrong_with_its_goals_and_asked_again():
    model = ScriptedModel().when("", triage("complex_task"), schema="triage")
    model.when("", goals(a=["b"], b=["a"]), goals(a=[]), schema="decompose")
    history = await World(model.when("", STEPS, schema="plan").when("", "Done.")).run()
    assert isinstance(history.closing, TaskCompleted)
    assert "cycle: a -> b -> a" in model.prompts[2].last


async def test_the_model_is_asked_for_goals_a_bounded_number_of_times():
    model = planned(a=[], b=[], c=[])
    history = await World(model).run(max_goals=2)
    assert history.closing.failure.kind == "invalid_plan"
    assert "at most 2" in history.closing.failure.message
    assert [prompt.schema for prompt in model.prompts] == ["triage", *["decompose"] * 3]


async def test_the_final_answer_says_what_was_and_was_not_done():
    model = planned(a=[], b=[], c=["a"]).when(in_goal("a"), error(400, "No.")).when("", "Found B.")
    history = await World(model).run()

    assert history.one(GoalSkipped) == GoalSkipped(goal="c", because="a")
    assert [(goal.goal, goal.state) for goal in history.closing.goals] == [
        ("a", "failed"),
        ("b", "completed"),
        ("c", "skipped"),
    ]
    assert "Goal b (completed)\nFound B." in model.prompts[-1].last
    assert history.closing.answer.startswith("The final answer.\n\nNot done:\n- Goal a (failed)")
    assert '- Goal c (skipped): It depends on goal "a"' in history.closing.answer


async def test_the_retry_of_a_goal_asks_for_a_simpler_plan():
    model = planned(a=[]).when(in_goal("a"), error(400, "Too hard."), "Done.")
    history = await World(model).run()
    first, second = (prompt.last for prompt in model.prompts if prompt.tools)
    assert "simpler" not in first
    assert "simpler" in second
    assert "Too hard." in second
    assert history.closing.answer == "Done."


async def test_a_task_with_no_goal_reached_fails():
    history = await World(planned(a=[], b=["a"]).when("", error(400))).run()
    assert history.closing.failure.kind == "goals_failed"
    assert len(history.of(GoalStarted)) == 2


async def test_a_failed_triage_fails_the_task_with_its_cause():
    model = ScriptedModel().when("", error(401, "Bad key."), schema="triage")
    closing = (await World(model).run(metadata={"k": 1})).closing
    assert isinstance(closing, TaskFailed)
    assert "Bad key." in closing.failure.message
    assert closing.metadata == {"k": 1}


async def test_an_answer_that_was_cut_off_says_so():
    history = await World(simple(Reply("A mutex is", finish_reason="length"))).run()
    assert history.closing.answer.startswith("A mutex is\n\n[Cut off by the model's output limit.]")
    assert history.closing.failure.kind == "incomplete"


async def test_a_task_cancelled_before_triage_calls_no_model():
    world = World(model := simple("Never."))
    await world.submit()
    assert await world.cancel() == "accepted"
    await world.settle(holding=["calls"])
    await world.settle()
    assert isinstance(world.history.closing, TaskCancelled)
    assert not model.prompts


async def test_a_cancel_is_too_late_for_a_finished_task_and_lost_on_an_unknown_one():
    world = World(simple("Done."))
    assert await world.cancel() == "no_such_task"
    assert world.history == []
    await world.run()
    assert await world.cancel() == "too_late"
    assert world.history.types[-1] == "task.completed"


async def test_a_cancelled_task_closes_at_its_deadline_if_a_child_never_answers():
    world = World(planned(a=[]).when("", "Done."))
    await world.submit()
    await world.settle(holding=["executor"])
    await world.cancel()
    await world.settle(holding=["executor"])
    assert world.history.of(TaskCancelled) == []

    await world.deliver(*world.log.timers)
    await world.settle()
    assert [goal.state for goal in world.history.closing.goals] == ["cancelled"]
    world.history.assert_sound()
