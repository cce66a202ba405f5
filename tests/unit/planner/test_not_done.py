"""`completed` means done, whatever the model says."""

import pytest

from shunter.executor.tools.base import ToolError
from shunter.testing import Reply, ToolUse, call, error
from shunter_schemas import TaskView
from tests.support.fake_tools import TEXT, FakeTools
from tests.support.scripts import direct, doing, in_goal, one_goal, planned
from tests.support.world import World

ANN, BOB = call("mail__send", to="ann", text="Hi"), call("mail__send", to="bob", text="Hi")
UNASKED = {"require_approval": []}


def post(failures=0):
    """A mail server whose first calls fail."""
    left = [failures]

    async def send():
        left[0] -= 1
        if left[0] >= 0:
            raise ToolError("The mailbox is full.")
        return "Sent."

    return FakeTools().add("mail__send", returns=send, to=TEXT, text=TEXT)


def view_of(history):
    view = TaskView(id="t")
    for event in history:
        view = view.after(event)
    return view


async def test_a_task_that_lost_a_goal_fails_and_keeps_what_it_has():
    model = planned(a=[], b=[], c=["b"]).when(in_goal("b"), error(400, "No.")).when("", "Done.")

    task = view_of(await World(model).run())

    assert (task.state, task.error_kind) == ("failed", "incomplete")
    assert [line.partition(":")[0] for line in task.not_done] == [
        "Goal b (failed)",
        "Goal c (skipped)",
    ]
    assert task.answer.split("\n") == [
        *("The final answer.", "", "Not done:"),
        *(f"- {line}" for line in task.not_done),
    ]


async def test_a_write_that_failed_fails_the_task_although_the_model_claims_it():
    model = direct().when("", ANN, "The mail is sent.")

    task = view_of(await World(model, tools=post(1)).run(**UNASKED))

    assert (task.state, task.error_kind) == ("failed", "incomplete")
    assert task.not_done == ('mail__send(to="ann", text="Hi") failed. The mailbox is full.',)
    assert task.answer.startswith("The mail is sent.\n\nNot done:")


@pytest.mark.parametrize(
    ("second", "state"),
    [
        (call("mail__send", to="ann", text="Shorter"), "completed"),
        (call("mail__send", to="ann@example.com", text="Hi"), "completed"),
        (BOB, "failed"),
    ],
)
async def test_only_a_later_call_on_the_same_target_makes_a_failed_write_good(second, state):
    task = view_of(await World(doing(ANN, second), tools=post(1)).run(**UNASKED))
    assert (task.state, len(task.not_done)) == (state, state == "failed")


async def test_a_call_of_the_same_turn_corrects_nothing():
    both = (ToolUse("mail__send", {"to": "ann", "text": text}) for text in ("One", "Two"))
    history = await World(doing(Reply(tool_calls=tuple(both))), tools=post(1)).run(**UNASKED)
    assert history.closing.failure.kind == "incomplete"


async def test_a_write_that_never_fitted_its_schema_is_not_done():
    task = view_of(await World(doing(call("mail__send", to="ann")), tools=post()).run())
    assert (task.state, "was not run" in task.not_done[0]) == ("failed", True)


async def test_a_goals_retry_does_not_forget_a_write_that_failed():
    model = one_goal().when("", ANN, error(400), "All is well.")
    history = await World(model, tools=post(1)).run(**UNASKED)
    assert [line.partition("(")[0] for line in history.closing.not_done] == ["mail__send"]


async def test_a_read_that_fails_leaves_nothing_undone(project):
    history = await World(doing(call("read_file", path="none")), project).run()
    assert (history.closing.type, history.closing.not_done) == ("task.completed", ())


async def test_a_commands_second_write_is_made_too():
    model, tools = direct().when("", ANN, BOB, "Sent."), post()
    task = view_of(await World(model, tools=tools).run(**UNASKED))
    assert (task.state, len(tools.ran)) == ("completed", 2)


async def test_a_goals_result_that_is_cut_off_is_not_whole():
    history = await World(doing(Reply("It is", finish_reason="length"))).run()
    assert "output limit" in history.closing.failure.message


async def test_a_rejected_call_is_listed_and_fails_nothing():
    world = World(direct().when("", ANN, "The mail is sent."), tools=post())
    await world.until_asked()
    await world.answer("reject", reason="Ann is away.")

    task = view_of(await world.finish())

    assert (task.state, task.error) == ("completed", None)
    assert task.answer.endswith('text="Hi") was rejected. The reason: Ann is away.')


async def test_a_call_that_nobody_answered_in_time_fails_the_task():
    world = World(direct().when("", ANN, "The mail is sent."), tools=post())
    await world.until_asked(priority="background")
    await world.deliver(world.log.timers[0])
    assert (await world.finish()).closing.failure.kind == "incomplete"


async def test_a_call_that_is_sent_back_is_done_once_it_has_been_made_otherwise():
    world = World(doing(ANN, BOB), tools=post())
    await world.until_asked()
    await world.answer("edit", instruction="To Bob.")
    await world.settle()
    await world.answer()
    assert (await world.finish()).closing.not_done == ()
