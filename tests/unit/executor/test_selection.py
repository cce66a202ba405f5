"""A goal among a hundred tools."""

import pytest

from shunter.config.root import Config
from shunter.config.settings import Scope, effective_settings
from shunter.executor.tools.base import READS
from shunter.executor.tools.selection import MOST_OFFERED, after_search, room_for_tools, size
from shunter.testing import call
from shunter_schemas import GoalPrepared
from tests.support.fake_tools import FakeTools, spec
from tests.support.scripts import doing, results
from tests.support.world import World


@pytest.fixture
def many():
    tools = FakeTools()
    for n in range(100):
        tools.add(f"shop__order_{n}", READS, about="Look at an order of the shop. " * 30)
    tools.add("jira__get_issue", READS, "BEE-1", about="Fetch an issue.")
    return tools.add("wiki__createPage", about="Make something new in Confluence.")


def outside(prompt):
    return [name for name in prompt.tools if "__" in name]


async def test_only_the_tools_that_match_the_request_are_offered(many):
    await World(model := doing(), tools=many).run("Look up my tickets")
    assert outside(model.prompts[2])[0] == "jira__get_issue"
    assert "wiki__createPage" not in model.prompts[2].tools
    assert "search_tools" in model.prompts[2].tools


async def test_however_many_match_the_offer_is_bounded(many):
    history = await World(model := doing(), tools=many).run("Shop orders")
    assert len(outside(model.prompts[2])) == MOST_OFFERED
    assert sum(map(size, history.one(GoalPrepared).tools)) < 32768


async def test_a_search_adds_tools_and_they_still_need_their_approval(many):
    model = doing(call("search_tools", query="create pages"), call("wiki__createPage"))
    (request,) = await World(model, tools=many).until_asked("Hello")
    assert [outside(prompt) for prompt in list(model.prompts)[2:]] == [[], ["wiki__createPage"]]
    assert results(model) == ["You now have these tools: wiki__createPage."]
    assert (request.details["tool"], many.ran) == ("wiki__createPage", [])


async def test_a_tool_that_was_not_offered_can_be_called_by_its_name(many):
    await World(model := doing(call("jira__get_issue")), tools=many).run("Hello")
    assert results(model) == ["BEE-1"]


async def test_a_few_tools_are_all_offered_with_no_search():
    await World(model := doing(), tools=FakeTools().add("mail__send")).run("Hello")
    assert outside(model.prompts[2]) == ["mail__send"]
    assert "search_tools" not in model.prompts[2].tools


def test_what_a_search_finds_pushes_out_the_last_of_the_earlier_offer():
    tools = [spec(name, "") for name in ("ant", "bee", "cow")]
    found, offer = after_search(tools, tools[2:], ["ant", "bee"], room=2 * size(tools[0]))
    assert ([t.name for t in found], [t.name for t in offer]) == (["cow"], ["cow", "ant"])
    assert after_search(tools, tools[2:], ["ant"], room=1)[1] == found


def test_the_room_follows_the_roles_tier_or_else_the_smallest_context():
    models = {"s": {"id": "ollama_chat/s"}, "l": {"id": "ollama_chat/l", "context": 16384}}
    config = Config(models=models, tiers={"local_fast": "s", "local_large": "l"})
    settings = effective_settings(config, {}, Scope())
    assert [room_for_tools(config, settings, t) for t in (None, "local_large")] == [8192, 16384]
    overridden = effective_settings(config, {"/": {"tiers.local_fast": "l"}}, Scope())
    assert room_for_tools(config, overridden, None) == 16384
