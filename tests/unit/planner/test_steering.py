"""Messages to a task that is running."""

from shunter.engine.journal import Journal
from shunter.planner.worker import steer
from shunter.testing import call
from shunter_schemas import GoalAdded, GoalCompleted, GoalProgress, LlmCompleted, SteerTask
from tests.support.scripts import assert_calls_have_results, direct, planned
from tests.support.world import PLAN, World

WISH = "Say it in French."


async def tell(world):
    command = SteerTask(client=PLAN.client, task=PLAN.scope, text=WISH)
    return (await steer(Journal(world.log), command)).verdict


async def test_a_message_is_heard_at_the_next_step_and_only_once(project):
    model = direct().when(WISH, "Quatre.").when("", call("list_files"))
    await (world := World(model, project)).submit()
    await world.settle(holding=["tools"])
    assert (len(world.history.of(GoalProgress)), await tell(world)) == (1, "accepted")
    await world.settle(holding=["tools"])

    assert (await world.finish()).closing.answer == "Quatre."
    assert (model.prompts[-1].text.count(WISH), len(model.prompts)) == (1, 3)
    assert_calls_have_results(model.prompts[-1])
    assert await tell(world) == "too_late"


async def test_a_message_that_comes_while_the_answer_is_written_is_not_lost():
    await (world := World(direct().when(WISH, "Quatre.").when("", "Four."))).submit()
    await world.settle(until=lambda: len(world.history.of(LlmCompleted)) == 2)
    assert await tell(world) == "accepted"
    await world.settle(holding=["executor"])
    assert (await world.finish()).closing.answer == "Quatre."


async def test_a_message_that_comes_after_the_last_goal_gets_a_goal_of_its_own():
    model = planned(a=[]).when(WISH, "Quatre.").when("", "Four.")
    await (world := World(model)).submit()
    await world.settle(until=lambda: world.history.of(GoalCompleted))
    assert await tell(world) == "accepted"
    history = await world.finish()
    assert history.one(GoalAdded).goal.depends_on == ("a",)
    assert [goal.detail for goal in history.closing.goals] == ["Four.", "Quatre."]
