"""Ordinary tasks as the turns of a conversation."""

import asyncio
from itertools import pairwise

import pytest
from hypothesis import given, settings

from shunter.base.errors import Refused
from shunter.testing import Reply, ScriptedModel, call, error, triage
from shunter_schemas import (
    HistoryCompacted,
    HistoryOverflowed,
    Paged,
    TaskCancelled,
    TaskCompleted,
    TaskFailed,
    TaskSubmitted,
    TurnQueued,
)
from tests.support.fake_tools import office
from tests.support.scripts import direct, echo, extends, one_goal, simple, summarises, told
from tests.support.stirring import RANDOM, assert_all_work_ended, stir
from tests.support.world import World


def answers(model):
    return [p for p in model.prompts if p.schema is None and not summarises(p)]


async def exported(world):
    conversations = world.admission.conversations
    return (await conversations.turns(await conversations.find("default", "c"), Paged())).items


async def test_triage_and_the_answer_see_the_earlier_turns():
    world = World(model := echo())
    await world.say("One")
    await world.say("Two")
    first_triage, first_answer, second_triage, second_answer = model.prompts

    assert told(second_triage)[-3:] == told(second_answer) == ["One", "Re: One", "Two"]
    assert extends(second_triage, first_triage)
    assert extends(second_answer, first_answer)


async def test_other_conversations_and_lone_tasks_are_told_nothing():
    world = World(model := echo())
    await world.say("One")
    for other in ("other", None):
        await world.say("Two", conversation=other)
        assert told(model.prompts[-1]) == ["Two"]


async def test_a_follow_up_has_the_last_tasks_project_and_knows_what_it_changed(project):
    model = one_goal()
    model.when(lambda p: p.tool_results, "Written.")
    model.when("", call("files__write_files", paths=["src/hive.py"]))
    world = World(model, project, tools=office(), settings={"require_approval": []})
    await world.say("Add type hints to the source", project="app")
    model.prompts.clear()
    await world.say("Now do the same for the tests")

    assert world.history.of(TaskSubmitted)[1].project == "app"
    for prompt in model.prompts:  # Triage, the decomposition and the goal.
        assert "Add type hints to the source" in prompt.text
        assert 'files__write_files(paths=["src/hive.py"]):\nDone.' in prompt.text
        assert "Written.\n\n- file (changed): src/hive.py" in prompt.text


@pytest.mark.parametrize(
    ("failure", "kept"),
    [
        (error(400, "Too dull."), "x" * 5000),
        (error(400, "Past the context length."), "x" * 1999 + "…"),
        (Reply("xxx", finish_reason="content_filter"), "[A message that the provider blocked.]"),
    ],
    ids=["whole", "too_long", "blocked"],
)
async def test_a_failed_turn_is_remembered_less_what_would_fail_the_next(failure, kept):
    world = World(model := simple(failure, "Now it works."))
    assert isinstance(await world.say("x" * 5000), TaskFailed)
    await world.say("Try again")
    asked, ending, _ = told(model.prompts[-1])
    assert (asked, ending.startswith("[The task failed. Model")) == (kept, True)


async def test_a_project_that_has_left_the_config_is_not_passed_on(project):
    world = World(echo(), project)
    await world.say("One", project="app")
    world.admission.requests._config.projects.clear()
    assert isinstance(await world.say("Two"), TaskCompleted)


async def test_a_turn_that_waits_for_a_person_holds_up_the_next_one():
    model = direct().when(lambda p: p.tool_results, "Sent.").when("", call("mail__send", to="a"))
    world = World(model, tools=office())
    await world.send("Mail a")
    second = await world.send("And again")
    await world.settle()
    assert world.history.in_task(second).types == ["task.submitted", "turn.queued"]
    assert world.history.one(TurnQueued).reason.startswith('An earlier turn of conversation "c"')


async def test_a_message_that_is_cancelled_as_it_waits_was_never_said():
    world = World(model := echo())
    ids = [await world.send(text) for text in ("One", "Two", "Three")]
    await world.settle(holding=["calls"])
    await world.cancel(ids[1])
    await world.settle(holding=["calls"])
    assert isinstance(world.history.in_task(ids[1]).closing, TaskCancelled)

    await world.settle()
    assert told(model.prompts[-1]) == ["One", "Re: One", "Three"]
    assert [turn.task for turn in await exported(world)] == [ids[0], ids[2]]


async def test_a_repeated_submission_is_no_second_turn(project):
    world = World(echo(), project)
    await world.say("One")
    await world.say("Two", project="app")
    await world.say("One", task_id="m1")
    assert [turn.text for turn in await exported(world)] == ["One", "Two"]
    with pytest.raises(Refused, match="exists, with another request"):
        await world.send("One", task_id="m1", state={})


@settings(max_examples=25)
@given(random=RANDOM)
def test_whatever_the_deliveries_and_crashes_each_turn_runs_once_and_in_order(random):
    texts = ["One", "Two", "Three", "Four"]

    async def play():
        world = World(model := echo(), settings={"history_messages": 4})
        ids = [await world.send(text) for text in texts]
        await stir(world, random)
        return model, [world.history.in_task(id) for id in ids], await exported(world)

    model, tasks, turns = asyncio.run(play())

    for history in tasks:
        assert_all_work_ended(history)
    assert [(turn.text, turn.answer) for turn in turns] == [(t, f"Re: {t}") for t in texts]
    assert told(answers(model)[-1])[1:] == ["Understood.", "Three", "Re: Three", "Four"]


async def test_old_turns_are_summarised_in_blocks_and_prompts_grow_at_their_end_between():
    world = World(model := echo(lambda p: f"Up to {p.messages[-3]['content']}."))
    for number in range(1, 25):
        await world.say(f"Turn {number}")

    assert [event.dropped for event in world.history.of(HistoryCompacted)] == [18, 18]
    broken = [b.last for a, b in pairwise(answers(model)) if not extends(b, a)]
    assert broken == ["Turn 12", "Turn 21"]
    assert told(answers(model)[11])[:3] == [
        "A summary of what came before:\nUp to Turn 9.",
        "Understood.",
        "Turn 10",
    ]
    second = [prompt for prompt in model.prompts if summarises(prompt)][1]
    assert "Up to Turn 9." in second.text
    assert len(await exported(world)) == 24


async def test_near_the_context_limit_a_summary_comes_sooner():
    world = World(model := echo(), context=2000)
    for _ in range(8):
        assert isinstance(await world.say("bee " * 300), TaskCompleted)
    assert world.history.of(HistoryCompacted)
    assert max(len(prompt.text) for prompt in model.prompts) < 4 * 2000


async def test_a_failed_summary_loses_nothing_while_there_is_room():
    world = World(model := echo(error(400)), settings={"history_messages": 4})
    for number in range(6):
        assert isinstance(await world.say(f"Turn {number}"), TaskCompleted)
    assert len(told(model.prompts[-1])) == 11
    assert [event.dropped for event in world.history.of(HistoryCompacted)] == [0]


async def test_without_room_excerpts_stand_in_for_a_failed_summary():
    world = World(model := echo(error(400)), context=2000)
    for number in range(4):
        assert isinstance(await world.say(f"Turn {number} " + "bee " * 300), TaskCompleted)
    assert world.history.of(HistoryCompacted)[0].failure.code == "http_400"
    assert "user: Turn 2 bee bee" in told(model.prompts[-1])[0]


async def test_a_context_that_only_the_server_knows_brings_on_a_summary_too():
    model = ScriptedModel()
    too_long = error(400, "The request exceeds the available context size.")
    model.when(lambda p: len(p.text) > 6000, too_long, schema="triage")
    model.when("", triage("simple_query"), schema="triage").when("", "Yes.")
    world = World(model)
    for _ in range(8):
        assert isinstance(await world.say("bee " * 300), TaskCompleted)
    assert len(world.history.of(HistoryOverflowed)) == len(world.history.of(HistoryCompacted)) > 0
    assert (await world.say("bee " * 2000)).failure.code == "too_long"
    assert isinstance(await world.say("And now?"), TaskCompleted)
