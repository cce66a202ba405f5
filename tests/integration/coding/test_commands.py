"""`run_command`, in the real sandbox."""

import pytest

from shunter.testing import call
from shunter_schemas import (
    ApprovalRequested,
    CodingCompleted,
    ToolOutput,
    ToolRequested,
    ToolStarted,
)
from tests.support.access import key, submit
from tests.support.coding import FIX, commit, fingerprint
from tests.support.scripts import doing, results

ASKING = {"require_approval": ["external_write", "code_change"]}


def running(*commands):
    return doing(*(call("run_command", command=command) for command in commands))


async def test_a_command_runs_unasked_on_a_copy_that_has_no_secret_and_is_not_kept(
    coding, repository
):
    (repository / "draft.txt").write_text("Uncommitted.\n")
    (repository / ".env").write_text("KEY=kingfisher\n")
    look = f"cat draft.txt .env {repository}/.env 2>/dev/null"
    model = running(look, "echo x > made.txt; rm calc.py", "ls made.txt calc.py 2>/dev/null")
    before, stack = fingerprint(repository), await coding({}, model, settings=ASKING)
    history = await stack.task(project="app")

    assert results(model) == [
        "Uncommitted.\n[It exited with 1.]",
        "[It exited with 0.]",
        "calc.py\n[It exited with 2.]",
    ]
    assert (history.of(ApprovalRequested), fingerprint(repository)) == ([], before)


async def test_a_command_that_keeps_its_changes_is_an_edit(coding, repository):
    (repository / "draft.txt").write_text("Mine.\n")
    commit(repository, **{".env": "KEY=kingfisher\n"})
    keeping = [FIX + "; mv draft.txt notes.txt", "true", "echo More. >> notes.txt; exit 1"]
    calls = [call("run_command", command=each, keep_changes=True) for each in keeping]
    model = doing(*calls, call("read_file", path="notes.txt"))
    stack = await coding({}, model, settings={"require_approval": ["code_change"]})
    id = await stack.submit(project="app")
    await stack.answer(*await stack.pending())

    history = await stack.finished(id)

    assert history.one(ApprovalRequested).action_type == "code_change"
    assert results(model) == [
        "[It exited with 0. Its changes are kept: calc.py, draft.txt, notes.txt]",
        "[It exited with 0. It changed no file.]",
        "[It exited with 1. Its changes are kept: notes.txt]",
        "1\tMine.\n2\tMore.",
    ]
    job = history.one(CodingCompleted)
    assert (job.verdict, job.files) == ("Verified.", ("calc.py", "draft.txt", "notes.txt"))


async def test_a_command_with_a_network_keeps_nothing(coding):
    model = doing(call("run_command", command=FIX, keep_changes=True))
    history = await (await coding({}, model, project={"network": True})).task(project="app")
    assert "keep_changes" in results(model)[0]
    assert history.of(CodingCompleted) == []


async def test_with_a_network_a_command_asks(coding):
    stack = await coding(
        {}, model := running("echo hi"), project={"network": True}, settings=ASKING
    )
    id = await stack.submit(project="app")
    (request,) = await stack.pending()
    assert "can reach the network" in str(request)
    await stack.answer(request)
    await stack.finished(id)
    assert results(model) == ["hi\n[It exited with 0.]"]


async def test_output_is_shown_as_it_comes_and_a_cancel_ends_the_command(coding):
    stack = await coding({}, running("echo begun; sleep 600"))
    id = await stack.submit(project="app")
    await stack.seen(ToolOutput, id)
    await stack.http.post(f"/v1/tasks/{id}/cancel")
    history = await stack.finished(id)
    assert (history.one(ToolOutput).text, history.closing.in_doubt) == ("begun", ())


async def test_one_clients_hung_commands_hold_up_only_its_own(coding):
    def command(prompt):
        return call("run_command", command="sleep 600" if "Hang" in prompt.text else "echo hi")

    stack = await coding(
        {}, doing(command), project={"clients": ["default", "acme"]}, commands={"at_once": 1}
    )
    acme = await key(stack.http, "acme")
    hung = [await submit(stack.http, acme, "Hang", project="app") for _ in range(2)]
    await stack.seen(ToolRequested, count=2)
    await stack.seen(ToolStarted)

    assert (await stack.task(project="app")).one(ToolOutput).text == "hi"

    history = await stack.history()
    (first,) = (e.subject for e in history if e.type == ToolStarted.type and e.subject in hung)
    await stack.http.post(f"/v1/tasks/{first}/cancel", headers=acme)
    await stack.seen(ToolStarted, count=3)


async def test_of_a_long_output_the_model_gets_both_ends(coding):
    await (await coding({}, model := running("seq 100000"))).task(project="app")
    (result,) = results(model)
    assert (result[:4], result[-26:]) == ("1\n2\n", "100000\n[It exited with 0.]")
    assert "lines are left out" in result


@pytest.mark.parametrize(
    ("command", "limit", "named"),
    [
        ("sleep 600", {}, "verify_timeout"),
        (
            "python -c 'import time; x = b\"x\" * 2**28; time.sleep(600)'",
            {"memory_gb": 0.1},
            "memory",
        ),
        ("for n in $(seq 40); do sleep 600 & done; wait", {"processes": 20}, "20 processes"),
        ("head -c 60M /dev/zero > big; sleep 600", {"disk_gb": 0.02}, "disk_gb"),
        ("head -c 60M /dev/zero > /tmp/big; sleep 600", {"disk_gb": 0.02}, "disk_gb"),
    ],
)
async def test_a_command_is_stopped_at_a_limit_which_is_named(coding, command, limit, named):
    project = {"verify_timeout": "30s" if limit else "1s"}
    stack = await coding({}, model := running(command), project=project, commands=limit)
    await stack.task(project="app")
    assert "It was stopped" in results(model)[0]
    assert named in results(model)[0]
