import json

import pytest

from shunter.executor.tools.base import Result
from shunter.executor.tools.outside.artifacts import with_artifacts
from shunter.testing import call, error
from tests.support.fake_tools import office
from tests.support.scripts import in_goal, one_goal, planned
from tests.support.world import World

PAGE = "https://wiki.example/pages/7"
PULL = "https://forge.example/a/b/pull/3"


@pytest.mark.parametrize(
    ("arguments", "result", "changed", "expected"),
    [
        ({"path": "a.py"}, f"See {PAGE}", False, []),
        ({"path": "a.py", "content": "x"}, "Wrote it.", True, [("file", "a.py", None)]),
        ({"source": "a", "destination": "b"}, "", True, [("file", "a", None), ("file", "b", None)]),
        ({"source": "import"}, f"Published ({PAGE}).", True, [("link", PAGE, PAGE)]),
        ({"issue_key": "BEE-1"}, {"body": "Noted."}, True, [("ticket", "BEE-1", None)]),
        (
            {},
            {"issues": [{"key": "BEE-1", "parent": {"key": "BEE-0"}}]},
            False,
            [("ticket", "BEE-1", None)],
        ),
        ({}, [{"title": "Hives", "url": PAGE}], False, [("document", "Hives", PAGE)]),
        ({}, {"title": "Fix", "url": PAGE, "html_url": PULL}, True, [("ticket", "Fix", PULL)]),
        ({}, {"title": "Trap", "url": "javascript:alert(1)"}, False, []),
    ],
)
def test_typed_items_come_out_of_a_call(arguments, result, changed, expected):
    text = result if isinstance(result, str) else json.dumps(result)
    artifacts = with_artifacts(Result(text=text), "tool", arguments, changed=changed).artifacts
    assert [(each.kind, each.name, each.url) for each in artifacts] == expected
    assert all(each.changed == changed for each in artifacts)


async def test_artifacts_are_on_their_goal_and_once_on_the_task_and_reach_later_goals():
    model = planned(a=[], b=["a"], c=["b"])
    model.when(
        in_goal("a"), call("jira__get_issue"), call("share_finding", text="It is May."), "Ok."
    )
    model.when(
        in_goal("b"), call("jira__get_issue"), call("files__write_files", paths=["x"]), "Ok."
    )
    history = await World(model.when("", "Ok."), tools=office()).run(require_approval=[])

    closing = history.closing
    assert [[each.name for each in goal.artifacts] for goal in closing.goals] == [
        ["BEE-1", "It is May."],
        ["BEE-1", "x"],
        [],
    ]
    assert [each.kind for each in closing.artifacts] == ["ticket", "finding", "file"]
    for line in ("- ticket: BEE-1, Swarm", "- finding: It is May.", "- file (changed): x"):
        assert line in model.prompts[-2].last


async def test_a_goal_reads_what_another_has_found_while_both_run():
    model = planned(a=[], b=[])
    model.when(
        in_goal("a"), call("share_finding", text="It is May."), call("ask_user", question="?")
    )
    model.when(
        "", call("ask_user", question="Go?"), call("read_findings"), lambda prompt: prompt.last
    )
    world = World(model)
    requests = await world.until_asked()
    await world.answer(id=next(r.id for r in requests if r.description == "Go?"))
    await world.settle()
    assert model.prompts[-1].last == "- finding: It is May."


async def test_a_task_that_fails_still_lists_what_it_changed():
    model = one_goal().when("", call("files__write_files", paths=["x"]), error(400))
    closing = (await World(model, tools=office()).run(require_approval=[])).closing
    assert (closing.type, [each.name for each in closing.artifacts]) == ("task.failed", ["x"])
