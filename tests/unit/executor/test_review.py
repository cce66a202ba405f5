import pytest

from shunter.executor.tools.base import NoResult, NotSent
from shunter.testing import call, error
from shunter_schemas import GoalFailed, GoalReviewed
from tests.support.fake_tools import office
from tests.support.scripts import doing, one_goal, results
from tests.support.world import World

GOOD = {"complete": True, "missing": []}
LACKING = {"complete": False, "missing": ["The hive code"]}


def reviews(model):
    return [prompt for prompt in model.prompts if prompt.schema == "review"]


async def test_what_a_review_misses_is_worked_on(project):
    model = one_goal(complexity="complex").when("", LACKING, GOOD, schema="review")
    model.when("", "Bees.", call("read_file", path="notes.txt"), "Bees, 4711.")
    history = await World(model, project).run()

    assert [(each.round, each.complete) for each in history.of(GoalReviewed)] == [
        (1, False),
        (2, True),
    ]
    assert "- The hive code" in model.prompts[4].last
    assert 'read_file(path="notes.txt")\nThe hive code is 4711.' in reviews(model)[1].last
    assert history.closing.goals[0].detail == "Bees, 4711."


async def test_rounds_are_bounded_and_the_result_then_says_what_is_wrong():
    broken = GOOD | {"violations": ["No source is given"]}
    model = one_goal(complexity="critical").when("", broken, schema="review").when("", "Bees.")
    history = await World(model).run()
    assert len(reviews(model)) == 3
    assert history.closing.failure.kind == "incomplete"
    assert history.closing.answer == (
        "Bees.\n\nNot done:\n- The review still found: No source is given"
    )


async def test_a_goal_that_gets_stuck_in_its_rework_keeps_its_draft(project):
    model = one_goal(complexity="complex").when("", LACKING, schema="review")
    history = await World(model.when("", "Bees.", call("list_files")), project).run()
    assert history.closing.goals[0].detail == "Bees."
    assert history.closing.not_done == ("The review still found: The hive code",)


async def test_a_review_that_fails_loses_no_work():
    model = one_goal(complexity="complex").when("", error(400), schema="review").when("", "Bees.")
    history = await World(model).run()
    assert history.one(GoalReviewed).failure.code == "http_400"
    assert history.closing.goals[0].detail == "Bees."


@pytest.mark.parametrize(("complexity", "wanted"), [("medium", True), ("complex", False)])
async def test_other_goals_are_not_reviewed(complexity, wanted):
    model = one_goal(complexity=complexity).when("", "Bees.")
    await World(model).run(review_complex_goals=wanted)
    assert reviews(model) == []


async def test_a_read_may_be_repeated_after_a_change(project):
    read = call("list_files")
    model = doing(read, call("mail__send", to="ann"), read, read)
    await World(model, project, tools=office()).run(require_approval=[])
    assert ["Don't repeat" in text for text in results(model)] == [False, False, False, True]


async def test_of_two_writes_that_alternate_neither_runs_twice_unasked_and_the_loop_ends():
    model = doing(*[call("mail__send", to="ann"), call("mail__send", to="bob")] * 9)
    world = World(model, tools=(tools := office()))
    (request,) = await world.until_asked(require_approval=[])
    assert "was allowed earlier" in request.impact

    await world.answer("reject")
    assert (await world.finish()).of(GoalFailed)[0].failure.kind == "stuck"
    assert len(tools.ran) == 2


async def test_after_a_write_of_unknown_outcome_the_model_can_look_whether_it_happened():
    async def lost():
        raise NoResult("The line went dead.")

    read = call("jira__get_issue")
    model = doing(read, call("jira__close"), read)
    world = World(model, tools=office().add("jira__close", returns=lost))
    await world.until_asked(require_approval=[])
    await world.answer("reject", reason="Look first.")
    await world.finish()
    assert results(model)[2] == results(model)[0]


async def test_a_write_that_never_reached_its_tool_may_be_tried_again():
    async def down_at_first():
        if len(tools.ran) == 1:
            raise NotSent("It is down.")
        return "Closed."

    tools, model = (
        office().add("jira__close", returns=down_at_first),
        doing(*[call("jira__close")] * 3),
    )
    await World(model, tools=tools).run(require_approval=[])
    assert [text[:18] for text in results(model)] == [
        "Error: It is down.",
        "Closed.",
        "Error: You already",
    ]
