import pytest

from shunter.base.errors import SetupError
from shunter.executor.tools.base import ToolError
from shunter.executor.tools.builtin.tickets import order_tickets
from shunter.prompting.prompt_files import load_prompts
from shunter.testing import call
from shunter_schemas import LlmRequested, LlmRetrying
from tests.support.fake_tools import office
from tests.support.scripts import one_goal, results
from tests.support.world import World

STATES = {"open": ["Backlog"], "in_progress": ["in review"], "done": ["Won't do", "Closed"]}


def ticket(key, state="Backlog", *depends_on):
    return {"key": key, "state": state, "depends_on": list(depends_on)}


def with_role(folder, text):
    (folder / "roles").mkdir()
    (folder / "roles" / "postman.md").write_bytes(text.encode())
    return load_prompts(folder)


async def test_the_planner_is_told_of_the_roles_and_a_goal_without_one_is_general():
    await World(model := one_goal().when("", "Done.")).run()
    for name in ("general", "researcher", "code_mapper", "architect", "program_manager"):
        assert f"\n- {name}: " in model.prompts[1].text
    assert load_prompts().roles["general"].prompt in model.prompts[2].text


async def test_a_role_that_does_not_exist_is_sent_back():
    history = await World(one_goal(role="wizard")).run()
    assert "'wizard' is not one of" in history.of(LlmRetrying)[0].failure.message


async def test_a_researcher_has_no_way_to_change_anything(project):
    model = one_goal(role="researcher").when("", call("mail__send", to="ann"), "I can't.")
    await World(model, project, tools=(tools := office())).run(require_approval=[])
    assert {"read_file", "jira__get_issue"} <= set(offered := model.prompts[2].tools)
    assert not {"mail__send", "schedule_task", "order_tickets"} & set(offered)
    assert ('There is no tool "mail__send"' in results(model)[0], tools.ran) == (True, [])


async def test_a_users_own_role_gives_its_prompt_tools_and_tier(tmp_path, project):
    lines = ["\ufeff---", "description: Posts.", "tools: [mail__*]", "tier: local_fast", "--- "]
    text = "\r\n".join([*lines, "Ring twice."])
    model = one_goal(role="postman").when("", "Done.")
    history = await World(model, project, tools=office(), prompts=with_role(tmp_path, text)).run()
    assert model.prompts[2].tools == ["ask_user", "notify_user", "mail__send"]
    assert model.prompts[2].messages[0]["content"].endswith("\n\nRing twice.")
    assert history.of(LlmRequested)[2].tier == "local_fast"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Ring twice.", "front matter between two lines"),
        ("---\ntier: local_fast\n---\nRing.", "description: it is required"),
        ("---\ndescription: x\ntool: []\n---\nRing.", 'tool: unknown key. Did you mean "tools"'),
        ("---\ndescription: x\ntools: mail\n---\nRing.", "tools: it must be a list"),
        ("---\ndescription: x\ntier: local_fst\n---\nRing.", 'Did you mean "local_fast"'),
        ("---\ndescription: x\ntools: [*]\n---\nRing.", "not valid YAML"),
    ],
)
def test_a_mistake_in_a_role_is_an_error_at_start_up(tmp_path, text, words):
    with pytest.raises(SetupError, match=f"postman.md: .*{words}"):
        with_role(tmp_path, text)


async def test_the_program_manager_maps_the_states_and_code_orders_the_tickets():
    tickets = [
        ticket("A-1", "Backlog", "A-3", "A-2"),
        ticket("A-2", "Won't do"),
        ticket("A-3", "Backlog", "B-9"),
        ticket("A-4", "In Review", "A-2"),
    ]
    order = call("order_tickets", tickets=tickets, states=STATES)
    await World(model := one_goal(role="program_manager").when("", order, "Done.")).run()
    assert results(model)[0].splitlines() == [
        "1. A-4 (in_progress): ready",
        "2. A-3 (open): after B-9 (not in the list)",
        "3. A-1 (open): after A-3",
    ]


def test_a_cycle_or_a_state_that_was_not_mapped_is_named():
    cycle = [ticket("A-1", "Backlog", "A-2"), ticket("A-2", "Backlog", "A-1")]
    assert "A-1 -> A-2 -> A-1" in order_tickets(cycle, STATES)
    with pytest.raises(ToolError, match="what these mean: Parked"):
        order_tickets([ticket("A-1", "Parked")], STATES)
