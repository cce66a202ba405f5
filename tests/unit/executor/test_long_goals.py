"""The goal loop's compaction."""

from itertools import count, pairwise

from shunter.testing import Reply, ToolUse, call, error
from shunter_schemas import GoalCompleted, GoalObserved, HistoryCompacted, HistoryOverflowed, Traits
from tests.support.fake_tools import TEXT, FakeTools
from tests.support.scripts import assert_calls_have_results, extends, one_goal, summarises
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
    model = reading(60, at_once=3)
    history = await World(model, tools=book()).run()

    assert history.one(GoalCompleted).result == "Read."
    summaries = history.of(HistoryCompacted)
    assert [(each.of, each.dropped) for each in summaries] == [("goal", 20)] * 3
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


async def test_a_read_may_be_repeated_only_once_its_result_is_out_of_sight():
    pages = ["a", "b", "c", "a", "c"]
    model = one_goal().when(summarises, "So far.")
    model.when("", *(call("book__page", n=page) for page in pages), "Read.")
    history = await World(model, tools=book()).run(history_messages=5)
    assert [each.refused for each in history.of(GoalObserved)] == [False] * 4 + [True]
