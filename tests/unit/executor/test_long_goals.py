"""The goal loop's compaction."""

from itertools import count, pairwise

from shunter.testing import Reply, ToolUse, call, error
from shunter_schemas import GoalCompleted, GoalObserved, HistoryCompacted, HistoryOverflowed, Traits
from tests.support.fake_tools import TEXT, FakeTools
from tests.support.scripts import assert_calls_have_results, extends, one_goal, results, summarises
from tests.support.world import World


def reading(pages, at_once=1, limit=None):
    """Reads so many pages, and ends."""
    numbers = count()

    def step(prompt):
        uses = [ToolUse("book__page", {"n": str(next(numbers))}) for _ in range(at_once)]
        return Reply(tool_calls=uses) if int(uses[0].arguments["n"]) < pages else "Read."

    model = one_goal().when(summarises, "I have read some pages.")
    if limit:
        model.when(lambda p: len(p.text) > limit, error(400, "Past the context length."))
    return model.when("", step)


def book(page="A page."):
    return FakeTools().add("book__page", Traits(read_only=True), page, n=TEXT)


def steps(model):
    return [prompt for prompt in model.prompts if prompt.tools]


async def test_a_long_goal_is_summarised_in_blocks_and_keeps_its_assignment():
    world = World(model := reading(45, at_once=3), tools=book("bee " * 200), context=8000)
    await world.send("Read", conversation=None)
    history = await world.finish()

    assert history.one(GoalCompleted).result == "Read."
    summaries = history.of(HistoryCompacted)
    assert {(each.of, each.dropped >= 8) for each in summaries} == {("goal", True)}
    assert sum(not extends(b, a) for a, b in pairwise(steps(model))) == len(summaries)
    assert steps(model)[-1].messages[:2] == steps(model)[0].messages
    assert "I have read some pages." in steps(model)[-1].text
    for prompt in model.prompts:
        assert_calls_have_results(prompt)


async def test_large_results_bring_on_a_summary_before_the_context_is_full():
    world = World(model := reading(9), tools=book("bee " * 1000), context=8000)
    await world.send("Read", conversation=None)
    history = await world.finish()
    assert history.one(GoalCompleted).result == "Read."
    assert max(len(prompt.text) for prompt in model.prompts) < 4 * 8000


async def test_a_prompt_that_the_server_refuses_as_too_long_is_summarised():
    history = await World(reading(8, limit=14_000), tools=book("bee " * 1000)).run()
    assert history.one(GoalCompleted).result == "Read."
    assert history.of(HistoryOverflowed)


async def test_a_goal_forgets_nothing_while_its_context_has_room():
    history = await World(model := reading(60, at_once=4), tools=book()).run()
    assert (history.of(HistoryCompacted), len(results(model))) == ([], 60)


async def test_a_result_that_is_out_of_sight_is_given_again():
    model = one_goal().when(summarises, "So far.")
    model.when("", *(call("book__page", n=page) for page in "abcdefgaa"), "Read.")
    world = World(model, tools=book("bee " * 1000), context=8000)
    await world.send("Read", conversation=None)
    *_, again, third = (each.text for each in (await world.finish()).of(GoalObserved))
    assert (again, third[:22]) == ("bee " * 1000, "The result is the same")


async def test_a_goals_retry_keeps_what_was_found():
    model = one_goal().when("", call("book__page", n="1"), error(400), "Read.")
    await World(model, tools=book("The queen is Ada.")).run()
    assert 'book__page(n="1"):\nThe queen is Ada.' in model.prompts[-1].last
