"""A conversation keeps one branch, and what is approved and pushed is shown whole."""

import pytest

from shunter.bus.subjects import LaneId
from shunter.repository.mirror import Mirror
from shunter.testing import Reply, call
from shunter_schemas import ApprovalRequested, CodingCompleted, ToolRequested
from tests.support.access import ok
from tests.support.coding import FIXED, commit, git
from tests.support.scripts import direct, in_goal, planned, results

pytestmark = pytest.mark.slow
FIX = call("edit_file", path="calc.py", old="a - b", new="a + b")
NOTE = call("write_file", path="notes.md", text="It adds.\n")
PUSH = call("push_branch")
ASKING = {"require_approval": ["code_change", "git_push"]}


def doing(*replies):
    return direct().when("", *replies)


def branch_of(task):
    (branch,) = (each for each in task["artifacts"] if each["kind"] == "branch")
    return branch


async def test_each_turn_moves_the_conversations_branch_on_until_it_is_merged(coding, repository):
    more = call("write_file", path="more.md", text="More.\n")
    stack = await coding({}, doing(FIX, "Fixed.", NOTE, "Noted.", more, "Written."))
    first = branch_of(await stack.turn("Fix the test", project="app"))
    commit(repository, later="The user's own.")

    second = branch_of(await stack.turn("Add a note"))

    assert second["name"] == first["name"]
    assert [each.name for each in await Mirror(stack.config, "app").branches()] == [first["name"]]
    git(repository, "pull", "--no-rebase", second["url"], second["name"])
    assert git(repository, "show", "HEAD:calc.py", "HEAD:notes.md") == f"{FIXED}It adds."
    assert branch_of(await stack.turn("Write more"))["name"] != first["name"]


@pytest.mark.parametrize("editors", ["ab", "b"])
async def test_a_turn_of_several_goals_ends_on_the_conversations_branch(coding, editors):
    model = planned(a=[], b=[])
    for name in "ab":
        edits = [call("write_file", path=name, text="x")] if name in editors else []
        model.when(in_goal(name), *edits, "Done.")
    stack = await coding({}, model.when("Fix the test", FIX, "Fixed.").when("", "A title"))
    first = branch_of(await stack.turn("Fix the test", project="app", kind="direct_command"))

    second = branch_of(await stack.turn("Write them"))

    assert second["name"] == first["name"]
    changed = git(second["url"], "diff", "--name-only", first["commit"], second["name"])
    assert changed.split() == list(editors)


async def test_a_fork_starts_where_its_original_did_and_moves_no_branch(coding):
    other = call("write_file", path="other.md", text="Other.\n")
    stack = await coding({}, doing(FIX, "Fixed.", NOTE, "Noted.", other, "Otherwise."))
    first = branch_of(await stack.turn("Fix the test", project="app"))
    turn = await stack.turn("Add a note")

    fork = await ok(stack.http.post(f"/v1/tasks/{turn['id']}/fork", json={"at": 0}))

    job = (await stack.finished(fork["id"])).one(CodingCompleted)
    assert (job.base, job.files) == (first["commit"], ("other.md",))
    assert git(job.repository, "rev-parse", first["name"]) == branch_of(turn)["commit"]


async def test_a_move_that_did_not_become_a_jobs_result_is_taken_back(coding):
    stack = await coding({}, doing(FIX, "Fixed."))
    job = (await stack.task(project="app")).one(CodingCompleted)
    mirror, lane = Mirror(stack.config, "app"), LaneId("default", "task", "job")
    later = git(mirror.path, "commit-tree", "-p", job.commit, "-m", "Later", f"{job.base}^{{tree}}")

    for result, tip in ((None, job.commit), (later, later)):
        assert await mirror.move_on(lane, [job.branch], later) == job.branch
        await mirror.settle(lane, result)
        assert git(mirror.path, "rev-parse", job.branch) == tip
    assert await mirror.move_on(lane, [job.branch], job.commit) is None


async def test_a_fix_is_checked_and_pushed_in_one_request_with_the_models_message(
    coding, repository
):
    message = "Add in place of subtracting\n\nThe sign was wrong."
    fix = call("edit_file", **FIX.tool_calls[0].arguments, commit_message=message)
    both = Reply(tool_calls=(*fix.tool_calls, *NOTE.tool_calls, *PUSH.tool_calls))
    stack = await coding({}, doing(both, "Pushed."), settings=ASKING)
    id = await stack.submit("Fix it, then push", project="app")
    for _ in range(2):
        await ok(stack.answer(*await stack.pending()))

    history = await stack.finished(id)

    job = history.one(CodingCompleted)
    assert job.branch.startswith("shunter/add-in-place-of-subtracting-")
    assert git(repository, "log", "-1", "--format=%B", job.branch).startswith(message)
    assert "subtracting (calc.py, notes.md)" in history.of(ApprovalRequested)[1].impact
    assert (
        history.closing.answer == f"Pushed.\n\nThe change is on the branch {job.branch}. Verified."
    )


async def test_edits_that_fail_the_check_are_not_pushed(coding):
    stack = await coding({}, model := doing(NOTE, PUSH, FIX, PUSH, "Pushed."))
    history = await stack.task(project="app")
    assert results(model)[1].startswith("Error: Nothing is pushed. After the change,")
    assert [each.tool for each in history.of(ToolRequested)].count("push_branch") == 1
    assert history.closing.type == "task.completed"


async def test_the_approval_shows_every_edit_of_the_turn_and_what_a_new_text_removes(coding):
    calls = (
        FIX,
        call("move_file", path="calc.py", to="sums.py"),
        call("edit_file", path="sums.py", old="def add", new="def plus"),
        call("write_file", path="notes.txt", text=""),
        call("delete_file", path="README.md"),
        call("run_command", command="black .", keep_changes=True),
    )
    turn = Reply(tool_calls=tuple(each.tool_calls[0] for each in calls))
    stack = await coding({}, doing(turn), settings=ASKING)
    await stack.submit(project="app")

    (asked,) = await stack.pending()

    assert "Files (4): calc.py, sums.py, notes.txt, README.md." in asked["impact"]
    assert set(asked["details"]["diff"].split("\n")) >= {
        "+    return a + b",
        "calc.py is moved to sums.py.",
        "+def plus(a, b):",
        "-The hive code is 4711.",
        "-It keeps bees.",
        "Whatever this command changes: black .",
    }


async def test_an_edit_may_carry_the_line_numbers_of_a_read(coding):
    edit = call("edit_file", path="calc.py", old="2\t    return a - b", new="2\t    return a + b")
    job = (await (await coding({}, doing(edit, "Fixed."))).task(project="app")).one(CodingCompleted)
    assert git(job.repository, "show", f"{job.branch}:calc.py") == FIXED.strip()


async def test_a_branch_that_only_undoes_uncommitted_work_is_built_on(coding, repository):
    commit(repository, **{"calc.py": FIXED})
    (repository / "calc.py").write_text(FIXED.replace("+", "-"))
    stack = await coding(
        {}, model := doing(FIX, "Fixed.", call("run_command", command="cat calc.py"), "Ok.")
    )
    await stack.turn("Fix the test", project="app")
    await stack.turn("Show it")
    assert results(model)[0].startswith(FIXED)
