"""A task changes code with its own tools, and no coding agent."""

import asyncio
import re
from datetime import UTC, datetime, timedelta

import pytest

from shunter.repository.mirror import Mirror
from shunter.testing import Reply, ScriptedModel, call
from shunter_schemas import ApprovalRequested, CodingCompleted, CodingStarted
from tests.support.access import ok
from tests.support.coding import BROKEN, FIXED, commit, fingerprint, git
from tests.support.file_tools import numbered
from tests.support.scripts import direct, extends, in_goal, planned, results
from tests.support.waiting import until

FIX = call("edit_file", path="calc.py", old="a - b", new="a + b")
NOTE = call("write_file", path="docs/notes.md", text="It adds.\n")
TESTS = call("run_command", command="python -m unittest")
ASKING = {"require_approval": ["code_change", "git_push"]}


def doing(*replies):
    return direct().when("", *replies)


def for_a_change(wants="edit"):
    kind = {"kind": "direct_command", "complexity": "simple", "language": "English", "wants": wants}
    return ScriptedModel().when("", kind | {"topic": "code_change"}, schema="triage")


def mirror_of(stack):
    return Mirror(stack.config, "app").path


async def test_one_approval_covers_the_edits_which_end_on_a_verified_branch(coding, repository):
    model = doing(TESTS, FIX, NOTE, call("read_file", path="calc.py"), TESTS, "Fixed.")
    stack = await coding({}, model, settings=ASKING, author="Hive Bot <bot@hive.example>")
    before, id = fingerprint(repository), await stack.submit("Fix the failing test", project="app")
    await stack.answer(*await stack.pending())
    history = await stack.finished(id)

    assert history.one(ApprovalRequested).action_type == "code_change"
    failing, _, _, read, passing = results(model)
    assert (failing[-19:], read, passing[-19:]) == (
        "[It exited with 1.]",
        numbered(FIXED),
        "[It exited with 0.]",
    )
    assert history.closing.type == "task.completed"
    assert {"branch", "diff", "file", "verification"} == {a.kind for a in history.closing.artifacts}
    branch, mirror = history.one(CodingCompleted).branch, mirror_of(stack)
    assert branch.startswith("shunter/fix-the-failing-test-")
    assert git(mirror, "diff", "--name-only", f"{branch}~", branch).split() == [
        *("calc.py", "docs/notes.md")
    ]
    assert git(mirror, "log", "-1", "--format=%an <%ae>", branch) == "Hive Bot <bot@hive.example>"
    assert fingerprint(repository) == before


async def test_files_are_deleted_moved_and_changed_throughout_under_one_approval(
    coding, repository
):
    (repository / "link").symlink_to("old.txt")
    commit(repository, **{"old.txt": "Unused.\n", "run.sh": "echo add add\n"})
    calls = [
        call("delete_file", path="link"),
        call("move_file", path="run.sh", to="calc.py"),
        call("write_file", path="docs/a.md", text="A\n"),
        call("write_file", path="docs", text="B\n"),
        call("delete_file", path="old.txt"),
        call("move_file", path="run.sh", to="bin/run.sh"),
        call("edit_file", path="bin/run.sh", old="add", new="sum", replace_all=True),
        call("edit_file", path="calc.py", old="a - b", new="a +"),
        call("edit_file", path="calc.py", old="a +", new="a + b"),
    ]
    settings = ASKING | {"max_iterations_per_goal": 20}
    stack = await coding({}, model := doing(*calls, "Done."), settings=settings)
    id = await stack.submit(project="app")
    await stack.answer(*await stack.pending())

    job = (await stack.finished(id)).one(CodingCompleted)

    told = results(model)
    assert ("is a link" in told[0], "exists already" in told[1]) == (True, True)
    assert "'docs/a.md' is in the way" in told[3]
    assert told[6] == "bin/run.sh is changed in 2 places."
    assert told[7].endswith("It now has a syntax error: invalid syntax, in line 2.")
    assert job.files == ("bin/run.sh", "calc.py", "docs/a.md", "old.txt", "run.sh")
    assert git(job.repository, "show", f"{job.branch}:bin/run.sh") == "echo sum sum"


async def test_rejected_edits_make_no_branch(coding):
    stack = await coding({}, doing(FIX, "I may not."), settings=ASKING)
    id = await stack.submit(project="app")
    await stack.answer(*await stack.pending(), "reject")
    history = await stack.finished(id)
    assert (history.of(CodingStarted), history.closing.artifacts) == ([], ())
    assert "was rejected" in history.closing.not_done[0]


async def test_edits_that_fail_the_check_go_back_to_the_model(coding):
    wrong = call("edit_file", path="calc.py", old="a - b", new="a / b")
    right = call("edit_file", path="calc.py", old="a / b", new="a + b")
    stack = await coding({}, model := doing(wrong, "Fixed.", right, "Fixed now."))
    history = await stack.task(project="app")
    assert "1.0 != 4" in model.prompts[-2].last
    assert history.closing.answer.startswith("Fixed now.\n\nThe change is on the branch shunter/")
    assert history.one(CodingCompleted).verification.passed


async def test_a_model_that_only_describes_its_fix_is_reminded_and_keeps_its_tools(coding):
    model = for_a_change().when("", "Write a + b.", FIX, "Fixed.")
    history = await (await coding({}, model)).task("Could you fix add?", project="app")
    assert history.one(CodingCompleted).files == ("calc.py",)
    assert extends(model.prompts[2], model.prompts[1])


async def test_a_model_that_ignores_the_reminder_must_call_a_tool(coding):
    choice = {"tool": "edit_file", "arguments": FIX.tool_calls[0].arguments}
    model = for_a_change().when("", choice, schema="tool").when("", "Add them.", "Add.", "Fixed.")
    history = await (await coding({}, model)).task("Could you fix add?", project="app")
    assert history.closing.answer.startswith("Fixed.")
    assert history.one(CodingCompleted).files == ("calc.py",)
    assert not re.search("final_answer|list_files", str(model.prompts[3].request))


async def test_a_choice_of_tool_that_is_cut_off_is_no_partial_answer(coding):
    cut = Reply('{"tool": "edit_file", "argu', finish_reason="length")
    model = for_a_change().when("", cut, schema="tool").when("", "Write a + b.")
    closing = (await (await coding({}, model)).task(project="app")).closing
    assert (closing.failure.code, closing.answer) == ("cut_off", "")


async def test_a_change_that_is_never_made_is_listed_as_not_done(coding, repository):
    commit(repository, **{"calc.py": FIXED})
    look = {"tool": "search_files", "arguments": {"query": "add"}}
    model = for_a_change().when("", look, schema="tool").when("", "Write a + b.")
    history = await (await coding({}, model)).task(project="app")
    assert history.closing.not_done == ("No file was changed.",)
    assert [prompt.schema for prompt in model.prompts].count("tool") == 2


async def test_a_question_about_code_owes_no_edit(coding):
    stack = await coding({}, for_a_change("answer").when("", "In 0.5."))
    history = await stack.task("When was add added?\n", project="app")
    assert (history.closing.type, history.closing.answer) == ("task.completed", "In 0.5.")


@pytest.mark.parametrize("path", [".env", "../outside.py", ".git/hooks/pre-commit"])
async def test_nobody_is_asked_about_an_edit_of_what_is_withheld(coding, path):
    model = doing(call("write_file", path=path, text="x"), "I can't.")
    history = await (await coding({}, model, settings=ASKING)).task(project="app")
    assert results(model)[0].startswith("Error: Refused")
    assert history.of(ApprovalRequested) == []


async def test_a_follow_up_builds_on_the_last_branch_and_a_push_shows_every_commit(
    coding, repository
):
    (repository / "draft.txt").write_text("Mine.\n")
    (repository / ".env").write_text("KEY=1\n")

    def push(prompt):
        return call("push_branch", branch=second)

    model = doing(FIX, "Fixed.", NOTE, "Noted.", push, "Pushed.")
    stack = await coding({}, model, settings={"require_approval": ["git_push"]})
    await stack.turn("Fix the test", project="app")
    turn = await stack.turn("Address my comment")
    second = next(each["name"] for each in turn["artifacts"] if each["kind"] == "branch")
    id = await stack.submit("Push it", conversation="c")
    (request,) = await stack.pending()
    for shown in ("(calc.py)", "(docs/notes.md)"):
        assert shown in str(request)
    await stack.answer(request)
    await stack.finished(id)

    assert git(repository, "show", f"{second}:calc.py") == FIXED.strip()
    assert not {".env", "draft.txt"} & set(git(repository, "ls-tree", second).split())
    assert (repository / "calc.py").read_text() == BROKEN


async def test_a_follow_up_starts_from_the_project_once_its_branch_is_merged(coding, repository):
    stack = await coding(
        {}, model := doing(FIX, "Fixed.", call("read_file", path="new.txt"), "Ok.")
    )
    turn = await stack.turn("Fix the test", project="app")
    git(repository, "pull", "--ff-only", mirror_of(stack), turn["artifacts"][0]["name"])
    commit(repository, **{"new.txt": "Later work."})
    await stack.turn("Read new.txt")
    assert results(model) == ["Later work."]


async def test_after_an_edit_submodules_and_readable_files_are_still_seen(coding, repository):
    (inner := repository / "vendor").mkdir()
    git(inner, "init")
    commit(inner, **{"wasp.py": "STING = 3\n", ".env": "STING = secret\n"})
    commit(repository, **{".gitignore": "build/\n*.log\n"})
    (repository / "build").mkdir()
    for name in ("build/out.py", "run.log"):
        (repository / name).write_text("STING = 4\n")
    looks = [
        call("search_files", query="sting ="),
        call("search_files", query="sting =", path="vendor"),
        call("read_file", path="vendor/wasp.py"),
        call("read_file", path="build/out.py"),
        call("list_files", path="vendor"),
        call("list_files", glob="*.py"),
        call("read_file", path="vendor/.env"),
        call("read_file", path="run.log"),
    ]
    model = doing(*looks, FIX, *looks, call("list_files"), "Fixed.")
    settings = {"max_iterations_per_goal": 30}
    await (await coding({}, model, settings=settings, project={"readable": ["build/"]})).task(
        project="app"
    )

    seen = results(model)
    assert seen[0] == "build/out.py:1: STING = 4\nvendor/wasp.py:1: STING = 3"
    assert all(refusal.startswith("Error: Refused") for refusal in seen[6:8])
    assert seen[9:15] == seen[:6]
    assert all(refusal.startswith("The result is the same") for refusal in seen[15:17])
    assert {"build/", "vendor/"} < set(seen[17].split())


async def test_pruning_takes_old_branches_and_spares_those_of_open_tasks(coding, system):
    async def pruned(*options):
        system.env["SHUNTER_URL"] = str(stack.http.base_url)
        found = await asyncio.to_thread(system.json, "project", "prune", "app", *options)
        return [branch["name"] for branch in found["items"]]

    async def is_old():
        made = datetime.fromisoformat(git(mirror_of(stack), "log", "-1", "--format=%cI", needed))
        return datetime.now(UTC) - made > timedelta(seconds=1)

    def push(prompt):
        return call("push_branch", branch=re.search(r"shunter/[\w-]+", prompt.text)[0])

    model = planned(a=[], b=["a"]).when(in_goal("b"), push).when("", FIX, "Fixed.", FIX, "Fixed.")
    stack = await coding({}, model, settings={"require_approval": ["git_push"]})
    cancelled = await stack.submit("Fix it", project="app")
    await stack.pending()
    await ok(stack.http.post(f"/v1/tasks/{cancelled}/cancel"))
    await stack.finished(cancelled)
    await stack.submit("Fix it and push", project="app")
    await stack.seen(ApprovalRequested, count=2)
    ended, needed = (each.branch for each in (await stack.history()).of(CodingCompleted))

    assert await pruned() == []
    await until(is_old)
    old = "--older-than=1s"
    assert await pruned(old, "--dry-run") == await pruned(old) == [ended]
    left = git(mirror_of(stack), "for-each-ref", "--format=%(refname)")
    assert (ended in left, needed in left) == (False, True)
