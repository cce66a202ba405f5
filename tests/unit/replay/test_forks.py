"""Forks of whole tasks."""

from collections import Counter

import pytest

from shunter.base.errors import Refused
from shunter.engine import recording
from shunter.executor.tools.base import NoResult
from shunter.testing import call
from shunter_schemas import (
    ApprovalDecided,
    ApprovalRequested,
    ApprovalResolved,
    LlmCompleted,
    LlmStarted,
    TaskCompleted,
    TaskSubmitted,
    ToolFailed,
    ToolStarted,
)
from tests.support.fake_tools import TEXT, FakeTools, office
from tests.support.scripts import doing, echo, told
from tests.support.world import World

ANN, BOB = call("mail__send", to="ann"), call("mail__send", to="bob")


def world_of(*calls, tools=None):
    tools, model = tools or office(), doing(*calls)
    world = World(model, tools=tools)
    world.ran, world.model = tools.ran, model
    return world


async def approving(world, task="t"):
    """The task's events, once it has ended."""
    await world.settle()
    while world.waiting:
        await world.answer()
        await world.settle()
    (history := world.history.in_task(task)).assert_sound()
    return history


def seq_of(world, kind, nth=0):
    return [seq for seq, e in enumerate(world.history, start=1) if isinstance(e.data, kind)][nth]


@pytest.mark.parametrize("kind", [ApprovalRequested, ApprovalResolved, ToolStarted, LlmCompleted])
async def test_what_had_begun_is_reused_and_the_rest_is_asked_for_anew(kind):
    world = world_of(call("jira__get_issue"), ANN, BOB)
    await world.submit()
    original = await approving(world)
    writes = {"ann": seq_of(world, ToolStarted, 1), "bob": seq_of(world, ToolStarted, 2)}
    replies = [seq for seq, e in enumerate(original, start=1) if isinstance(e.data, LlmCompleted)]

    world.ran.clear()
    fork = await approving(world, await world.fork(at := seq_of(world, kind, -2)))

    anew = [to for to, began in writes.items() if began > at]
    assert [arguments["to"] for _, arguments in world.ran] == anew
    assert [each.details["arguments"]["to"] for each in fork.of(ApprovalRequested)] == anew
    assert all("has made this call" in each.impact for each in fork.of(ApprovalRequested))
    assert len(fork.of(LlmStarted)) == sum(seq > at for seq in replies)
    assert fork.closing.answer == original.closing.answer


async def test_a_persons_edit_rejection_and_answer_are_taken_as_recorded():
    world = world_of(ANN, BOB, call("ask_user", question="Which hive?"))
    await world.until_asked()
    for answer in (
        {"decision": "edit", "arguments": {"to": "kim"}},
        {"decision": "reject", "reason": "Not him."},
        {"answer": "The red one."},
    ):
        await world.answer(**answer)
        await world.settle()
    first = await approving(world, await world.fork())
    second = await approving(world, await world.fork(task=first[0].subject))

    assert world.ran == [("mail__send", {"to": "kim"})]
    for fork in (first, second):
        assert fork.of(ApprovalRequested) == fork.of(LlmStarted) == []
        assert [ruling.by for ruling in fork.of(ApprovalResolved)] == ["fork"] * 3
        assert {(reply.attempt, reply.cost_usd) for reply in fork.of(LlmCompleted)} == {(0, 0)}


async def test_a_fork_of_a_fork_knows_of_the_write_that_the_first_fork_reused():
    world = world_of(ANN)
    await world.submit()
    await approving(world)
    first = await approving(world, await world.fork())

    second = await approving(world, await world.fork(0, task=first[0].subject))

    assert "has made this call" in second.one(ApprovalRequested).impact


async def test_leave_for_the_whole_task_is_not_inherited():
    world = world_of(ANN, BOB)
    await world.until_asked()
    await world.answer(for_task=True)
    await world.finish()

    await world.fork(seq_of(world, ToolStarted))
    await world.settle()
    assert [request.details["arguments"] for request in world.waiting] == [{"to": "bob"}]
    assert len(world.ran) == 2


async def test_a_reused_approval_never_lets_a_call_run(monkeypatch):
    """Should the recording and the fork ever disagree, the call is refused."""
    world = world_of(ANN)
    await world.submit()
    await approving(world)
    monkeypatch.setattr(recording.Recording, "_has_result_after", lambda *_: True)

    fork = await approving(world, await world.fork(seq_of(world, ApprovalResolved)))
    assert fork.one(ToolFailed).failure.kind == "needs_approval"
    assert len(world.ran) == 1


async def test_a_write_whose_outcome_is_unknown_goes_to_a_person_again():
    async def lost():
        raise NoResult("The server went away.")

    world = world_of(ANN, tools=FakeTools().add("mail__send", returns=lost, to=TEXT))
    await world.until_asked()
    await world.answer()
    await world.settle()
    await world.cancel()
    await world.finish()

    await world.fork()
    await world.settle()
    assert [request.action_type for request in world.waiting] == ["unknown_outcome"]
    assert len(world.ran) == 1


async def test_a_cancelled_task_goes_on_from_where_it_was():
    world = world_of(ANN, BOB)
    await world.until_asked()
    await world.answer()
    await world.settle()
    await world.cancel()
    await world.finish()

    fork = await approving(world, await world.fork())
    assert isinstance(fork.closing, TaskCompleted)
    assert Counter(arguments["to"] for _, arguments in world.ran) == {"ann": 1, "bob": 1}
    assert len(fork.of(ApprovalDecided)) == 1


async def test_an_edited_prompt_and_text_reach_only_the_forks_new_calls():
    world = world_of(call("jira__get_issue"))
    await world.run()
    before, at = len(world.model.prompts), seq_of(world, ToolStarted) + 1
    edits = {"prompts": {"act": "Be brief, in {{ language }}."}, "text": "Do it well"}
    fork = await approving(world, await world.fork(at, **edits))

    step, *_ = [*world.model.prompts][before:]
    assert step.messages[0]["content"].startswith("Be brief, in English.")
    assert "Do it well" in step.messages[1]["content"]
    assert fork.one(TaskSubmitted).fork.task == "t"

    before = len(world.model.prompts)
    await approving(world, await world.fork(0))
    assert not any("Be brief" in str(prompt.messages) for prompt in [*world.model.prompts][before:])


async def test_a_turns_fork_has_its_history_and_leaves_the_conversation_alone():
    world = World(model := echo())
    await world.say("One")
    await world.say("Two")
    original = told(model.prompts[-1])
    await approving(world, await world.fork(0, task="m2"))
    assert told(model.prompts[-1]) == original == ["One", "Re: One", "Two"]

    await world.say("Three")
    assert told(model.prompts[-1]) == [*original, "Re: Two", "Three"]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"at": 9999}, "no event with the sequence 9999"),
        ({"model": "n"}, 'there is no model "n"'),
        ({"text": " "}, "it is empty"),
        ({"prompts": {"acts": "Hi"}}, 'Did you mean "act"'),
        ({"model": ""}, "model: it is empty"),
        ({"prompts": {"repair": "Hi"}}, 'can\'t have a prompt "repair"'),
        ({"prompts": {"act": "{{ step }}"}}, 'no variable "step"'),
    ],
)
async def test_a_bad_fork_is_refused_with_its_cause(changes, cause):
    world = World(echo())
    await world.run()
    with pytest.raises(Refused, match=cause):
        await world.fork(**changes)
