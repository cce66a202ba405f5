"""A fix with no coding agent installed, while its workers are killed."""

import json
import os
import shlex
import subprocess
import sys

import psutil
import pytest

from shunter.testing import Gate, Reply, call
from shunter_schemas import ApprovalRequested, CodingCompleted, ToolRetrying
from tests.support.coding import VERIFY, commit, git
from tests.support.scripts import direct, doing, results
from tests.support.system import alive
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]


def test_kill_9_in_a_command_and_between_two_edits_loses_and_doubles_nothing(system, repository):
    # If this edit were made twice, its line would be there twice.
    second = call("edit_file", path="calc.py", old="def add", new="# It adds.\ndef add")
    model = doing(
        call("run_command", command="echo begun; sleep 4; echo ended"),
        call("edit_file", path="calc.py", old="a - b", new="a + b"),
        Reply("And a comment.", second.tool_calls, gate=(gate := Gate())),
    )
    with model.serve() as url:
        system.use(url, repository, top="takeover_seconds = 3")
        with (system.folder / "shunter.toml").open("a") as config:
            config.write(f'verify = "{VERIFY}"\ntoolchains = {json.dumps([sys.prefix])}\n')
        run = system.up().spawn("run", "Fix this failing test", "--project", "app")
        wait_for(lambda: "\n  begun" in run.err(), 60)
        sandbox = psutil.Process(system.pid("coding")).children(recursive=True)
        os.kill(system.pid("coding"), 9)
        wait_for(lambda: not alive(sandbox))
        (approval,) = wait_for(lambda: list(system.client.approvals(state="pending")), 60)
        system.client.decide(approval.id, "approve")
        wait_for(lambda: gate.held, 60)
        os.kill(system.pid("executor"), 9)
        gate.open()
        assert run.wait(120) == 0, run.err()

    history = system.history(approval.task)
    assert history.one(ToolRetrying).failure.kind == "interrupted"
    assert results(model)[0] == "begun\nended\n[It exited with 0.]"
    assert len(history.of(ApprovalRequested)) == 1
    fetch = next(line for line in run.err().split("\n") if line.startswith("  git fetch"))
    git(repository, *shlex.split(fetch)[1:])
    fixed = git(repository, "show", f"{history.one(CodingCompleted).branch}:calc.py")
    assert fixed == "# It adds.\ndef add(a, b):\n    return a + b"


def test_a_folder_becomes_a_project_in_which_later_runs_need_no_option(system, repository):
    (repository / "node_modules").mkdir()
    scripts = json.dumps({"scripts": {"test": "grep -q 'a + b' calc.py"}})
    commit(repository, **{".gitignore": "node_modules/\n", "package.json": scripts})
    (repository / "deep").mkdir()
    fix = call("edit_file", path="calc.py", old="a - b", new="a + b")
    with direct().when("", fix, "Fixed.", "Hello.").serve() as url:
        system.use(url, top="[settings]\nrequire_approval = []")
        system.up()
        first = system.shunter("run", "Fix it", "--project", ".", cwd=repository)
        second = system.shunter("run", "Greet me", "--json", cwd=repository / "deep")
        outside = system.json("run", "Greet me")

    assert "A change must pass `npm test`." in first.stderr
    assert first.stdout.endswith(" Verified.\n")
    assert (json.loads(second.stdout)["project"], outside["project"]) == (repository.name, None)


def test_adding_a_project_proposes_a_check_tries_it_and_says_what_is_wrong(system, repository):
    def add():
        done = system.shunter("project", "add", "bees", "--path", repository, "--json")
        return json.loads(done.stdout)["table"].get("verify"), done.stderr

    system.use("http://127.0.0.1:1/v1")
    system.up()
    verify, said = add()
    assert (verify, "pytest: not found" in said, "It can't run in the sandbox." in said) == (
        None,
        True,
        True,
    )

    subprocess.run(
        [sys.executable, "-m", "venv", "--without-pip", repository / ".venv"], check=True
    )
    (repository / ".venv/bin/pytest").write_text("#!/bin/sh\nexec python -m unittest")
    (repository / ".venv/bin/pytest").chmod(0o755)
    verify, said = add()
    assert (verify, "these tests fail: test_two_and_two" in said) == ("pytest -q", True)


KILLED_AT = ("tool.started", "coding.started", "coding.output", "coding.completed", "goal.verified")


def test_kill_9_at_each_step_of_a_follow_up_moves_its_branch_once(system, repository):
    def note(name):
        return call("run_command", command=f"echo {name} >> notes.txt", keep_changes=True)

    replies = [reply for name in ("first", *KILLED_AT) for reply in (note(name), "Noted.")]
    with direct().when("", *replies).serve() as url:
        system.use(url, repository, top="takeover_seconds = 3\n[settings]\nrequire_approval = []")
        with (system.folder / "shunter.toml").open("a") as config:
            config.write('verify = "echo Checking; sleep 0.2"\n')
        client = system.up().client
        client.run("Note it", project="app", conversation="c")
        for step in KILLED_AT:
            pids = [system.pid(name) for name in ("coding", "executor")]
            id = client.submit("Note it", conversation="c")
            next(event for _, event in client.events(id) if event.type == step)
            for pid in pids:
                os.kill(pid, 9)
            task = client.wait(id)
            assert task.state == "completed", task.error
            wait_for(
                lambda old=pids: {system.pid("coding"), system.pid("executor")}.isdisjoint(old), 60
            )

    mirror = task.artifacts[0]["url"]
    (branch,) = git(mirror, "branch", "--format=%(refname:short)").split()
    assert git(mirror, "show", f"{branch}:notes.txt").split("\n")[1:] == ["first", *KILLED_AT]
    assert git(mirror, "rev-list", "--count", branch) == str(2 + len(KILLED_AT))
