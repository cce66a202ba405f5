"""A task's change always ends on one branch, which holds that change and nothing else."""

import asyncio
import os
import subprocess
import sys

import openai
import pytest

from shunter.repository.mirror import Mirror
from shunter.testing import call
from shunter_schemas import CodingCompleted
from tests.support.access import ok
from tests.support.coding import BROKEN, FIXED, commit, git
from tests.support.file_tools import numbered
from tests.support.scripts import direct, in_goal, planned, results
from tests.support.stack import TOKEN

pytestmark = pytest.mark.slow
FIX = call("edit_file", path="calc.py", old="a - b", new="a + b")
NOTE = call("write_file", path="notes.md", text="It adds.\n")
LINES = "".join(f"line {number}\n" for number in range(20))


def doing(*replies):
    return direct().when("", *replies)


def branches(closing):
    return [each.name for each in closing.artifacts if each.kind == "branch"]


def files_on(stack, branch):
    """Those in which the branch differs from the project's last commit."""
    mirror = Mirror(stack.config, "app").path
    return git(mirror, "diff", "--name-only", f"refs/fetched/base...{branch}").split()


async def test_uncommitted_work_is_checked_with_the_change_but_stays_off_the_branch(
    coding, repository
):
    commit(repository, **{"list.txt": LINES})
    (repository / "list.txt").write_text(LINES.replace("line 1\n", "mine\n"))
    (repository / "scratch.txt").write_text("Half an idea.\n")
    edit = call("edit_file", path="list.txt", old="line 18", new="yours")
    verify = "grep -q mine list.txt && grep -q yours list.txt && test -e scratch.txt"
    stack = await coding({}, doing(edit, "Done."), project={"verify": verify})

    job = (await stack.task(project="app")).one(CodingCompleted)

    assert (job.verdict, job.base) == ("Verified.", git(repository, "rev-parse", "HEAD"))
    assert git(job.repository, "rev-parse", f"{job.branch}~") == job.base
    assert (
        git(job.repository, "show", f"{job.branch}:list.txt")
        == LINES.replace("line 18", "yours").strip()
    )
    assert files_on(stack, job.branch) == ["list.txt"]


@pytest.mark.parametrize("committed", [FIXED, "def add(a, b):\n    return 0\n"])
async def test_a_change_to_uncommitted_lines_takes_only_that_file_along(
    coding, repository, committed
):
    commit(repository, **{"calc.py": committed})
    (repository / "calc.py").write_text(BROKEN)
    (repository / "scratch.txt").write_text("Half an idea.\n")

    job = (await (await coding({}, doing(FIX, "Done."))).task(project="app")).one(CodingCompleted)

    log = git(job.repository, "log", "-2", "--format=%s", "--name-only", job.branch).split("\n")
    assert log[2:] == ["calc.py", "Uncommitted work", "", "calc.py"]
    assert git(job.repository, "show", f"{job.branch}:calc.py") == FIXED.strip()
    assert "except in calc.py" in job.remark


async def test_the_markers_of_a_stopped_rebase_are_not_committed(coding, repository):
    commit(repository, hours="9\n")
    git(repository, "branch", "topic")
    commit(repository, hours="10\n")
    git(repository, "checkout", "topic")
    commit(repository, hours="8\n")
    with pytest.raises(AssertionError, match="could not apply"):
        git(repository, "rebase", "main")
    job = (await (await coding({}, doing(FIX, "Done."))).task(project="app")).one(CodingCompleted)
    assert git(job.repository, "show", f"{job.branch}:hours") == "10"


async def test_a_large_untracked_file_is_seen_but_never_stored(coding, repository):
    (repository / "app.db").write_text(f"Wick\n{os.urandom(1 << 20).hex()}\n")
    looks = [
        call("run_command", command="head -1 app.db"),
        call("read_file", path="app.db", end_line=1),
        call("edit_file", path="app.db", old="Wick", new="Oban"),
    ]
    stack = await coding({}, model := doing(FIX, *looks, "Done."))

    await stack.task(project="app")

    _, printed, read, refused = results(model)
    assert printed.startswith("Wick\n")
    assert "Wick" in read
    assert "too large to edit" in refused
    mirror = Mirror(stack.config, "app").path
    sizes = git(mirror, "cat-file", "--batch-all-objects", "--batch-check=%(objectsize)").split()
    assert max(map(int, sizes)) < 1000


@pytest.mark.parametrize("later", [{}, {"calc.py": FIXED.replace("a + b", "b + a")}])
async def test_a_follow_up_notices_a_squash_merge(coding, repository, later):
    reads = call("read_file", path="calc.py"), call("read_file", path="new.txt")
    stack = await coding({}, model := doing(FIX, "Fixed.", *reads, "Ok."))
    branch = (await stack.turn("Fix the test", project="app"))["artifacts"][0]
    git(repository, "pull", "--squash", branch["url"], branch["name"])
    commit(repository, **{"new.txt": "Later work."})
    if later:
        commit(repository, **later)

    await stack.turn("Read them")

    assert results(model) == [numbered(later.get("calc.py", FIXED)), "Later work."]


async def test_a_follow_up_has_its_branch_and_what_the_user_has_done_since(coding, repository):
    look = call("run_command", command="cat calc.py new.txt draft.txt")
    stack = await coding({}, model := doing(FIX, "Fixed.", look, NOTE, "Noted."))
    await stack.turn("Fix the test", project="app")
    commit(repository, **{"new.txt": "Committed.\n"})
    (repository / "draft.txt").write_text("Mine.\n")

    turn = await stack.turn("Add a note")

    assert results(model)[0] == f"{FIXED}Committed.\nMine.\n[It exited with 0.]"
    assert files_on(stack, turn["artifacts"][0]["name"]) == ["calc.py", "notes.md"]


async def test_in_a_chat_program_a_second_change_builds_on_the_first(coding):
    stack = await coding({}, doing(FIX, "Fixed.", NOTE, "Noted."))
    messages = []
    async with openai.AsyncOpenAI(base_url=f"{stack.http.base_url}/v1", api_key=TOKEN) as client:
        for text in ("Fix the test.", "Add a note."):
            messages.append({"role": "user", "content": text})
            reply = await client.chat.completions.create(model="shunter/app", messages=messages)
            messages.append({"role": "assistant", "content": reply.choices[0].message.content})

    last = (await stack.history()).of(CodingCompleted)[-1].branch
    assert messages[-1]["content"] == f"Noted.\n\nThe change is on the branch {last}. Verified."
    assert files_on(stack, last) == ["calc.py", "notes.md"]


async def test_edits_that_fail_the_check_are_handed_over_with_the_end_of_its_output(coding):
    verify = "seq 2000; echo The cause.; false"
    stack = await coding({}, doing(NOTE, "Fixed."), project={"verify": verify})

    closing = (await stack.task(project="app")).closing

    (branch,), (gap,) = branches(closing), closing.not_done
    assert (closing.type, files_on(stack, branch)) == ("task.failed", ["notes.md"])
    assert gap.startswith(f"The branch {branch}: Not verified: After the change, `{verify}` exits")
    assert "It failed before it too." in gap
    assert gap.endswith("2000 The cause.")


async def test_edits_outlast_the_limit_of_turns(coding):
    commands = (call("run_command", command=f"echo {number}") for number in range(4))
    stack = await coding({}, doing(FIX, *commands), settings={"max_iterations_per_goal": 2})

    closing = (await stack.task(project="app")).closing

    (branch,) = branches(closing)
    assert (closing.failure.kind, files_on(stack, branch)) == ("iteration_limit", ["calc.py"])
    assert f"{branch}. Not verified: The goal was not reached in 2 iterations" in closing.answer


async def test_edits_outlast_a_cancel(coding):
    stack = await coding({}, doing(FIX, call("ask_user", question="More?")))
    id = await stack.submit(project="app")
    await stack.pending()

    await ok(stack.http.post(f"/v1/tasks/{id}/cancel"))

    closing = (await stack.finished(id)).closing
    (branch,) = branches(closing)
    assert (closing.type, files_on(stack, branch)) == ("task.cancelled", ["calc.py"])


@pytest.mark.parametrize(
    ("verify", "verdict"),
    [("true", "Verified."), ("! test -e a -a -e b", "Not verified: After the change")],
)
async def test_goals_that_ran_side_by_side_give_one_branch_that_is_checked_whole(
    coding, verify, verdict
):
    model = planned(a=[], b=[])
    for name in "ab":
        model.when(in_goal(name), call("write_file", path=name, text="x"), "Done.")
    stack = await coding({}, model.when("", "Both are done."), project={"verify": verify})

    closing = (await stack.task(project="app")).closing

    (branch,) = branches(closing)
    (diff,) = (each for each in closing.artifacts if each.kind == "diff")
    assert files_on(stack, branch) == ["a", "b"]
    assert diff.title.startswith(verdict)
    assert closing.answer.endswith(diff.title)


async def test_code_that_the_check_never_runs_is_not_verified(coding, repository, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    next((tmp_path / "venv").glob("lib/*/site-packages")).joinpath("calc.py").write_text(FIXED)
    project = {"verify": "python -I test_calc.py", "toolchains": [tmp_path / "venv"]}
    ruin = call("write_file", path="calc.py", text="this is not python!\n")
    stack = await coding({}, doing(ruin, "Done."), project=project)

    (gap,) = (await stack.task(project="app")).closing.not_done

    assert "Not verified: the check also passes with the changed code broken on purpose" in gap


async def test_code_that_a_green_check_runs_is_verified(coding, repository):
    commit(repository, **{"calc.py": FIXED})
    stack = await coding(
        {}, doing(call("edit_file", path="calc.py", old="a + b", new="b + a"), "Done.")
    )
    job = (await stack.task(project="app")).one(CodingCompleted)
    assert (job.verdict, job.broken.passed) == ("Verified.", False)


async def test_from_the_terminal_a_task_is_left_steered_followed_and_applied(
    coding, repository, system
):
    async def shunter(*arguments):
        return await asyncio.to_thread(system.shunter, *arguments, cwd=repository)

    stack = await coding({}, model := doing(call("ask_user", question="Now?"), FIX, "Fixed."))
    system.env["SHUNTER_URL"] = str(stack.http.base_url)
    id = (await shunter("run", "--detach", "--project=app", "Fix it")).stdout.strip()
    (question,) = await stack.pending()
    assert "has not ended yet" in (await shunter("task", "diff", id)).stderr
    await shunter("task", "steer", id, "Mind the wasps.")
    await stack.answer(question)

    followed = await shunter("task", "follow", id)

    assert (followed.returncode, followed.stdout[-10:]) == (0, "Verified.\n")
    assert "Mind the wasps." in model.prompts[-1].text
    assert "+    return a + b\n" in (await shunter("task", "diff", id)).stdout
    (repository / "calc.py").write_text("Mine.\n")
    assert "would be overwritten" in (await shunter("task", "apply", id)).stderr
    git(repository, "restore", "calc.py")
    await shunter("task", "apply", id)
    assert git(repository, "status", "--short") == "M  calc.py"


async def test_a_new_script_can_be_run(coding):
    script = call("write_file", path="check.sh", text="#!/bin/sh\necho Fine.\n")
    stack = await coding(
        {}, model := doing(script, call("run_command", command="./check.sh"), "Done.")
    )
    await stack.task(project="app")
    assert results(model)[1].startswith("Fine.")
