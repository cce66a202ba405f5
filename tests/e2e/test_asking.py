"""A person at the command line, and an MCP server whose effects can be counted."""

import json
import os
import pty
import re
import select
import signal
import subprocess
from contextlib import suppress

import psutil
import pytest

from shunter.testing import call
from tests.support.mcp import Office
from tests.support.scripts import direct
from tests.support.system import System, alive, descendants
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def up(tmp_path_factory):
    system = System(tmp_path_factory.mktemp("asking"))
    system.office = Office(system.folder)
    model = (
        direct()
        .when(lambda prompt: prompt.tool_results, lambda prompt: prompt.last)
        .when("Ask me", call("ask_user", question="Which hive?"))
        .when("Keep this", call("remember", text="Bees like limes."))
        .when("Hang", call("office__send_mail", to="cyd", then="hang"))
        .when("", lambda prompt: call("office__send_mail", to=prompt.last.split()[-1]))
    )
    server = "".join(
        f"{key} = {json.dumps(value)}\n" for key, value in system.office.config.items()
    )
    with model.serve() as url:
        system.use(url, top=f"takeover_seconds = 2\n[mcp.office]\n{server}")
        try:
            yield system.up()
        finally:
            system.close()


def mails(up, to):
    return up.office.calls("send_mail").count([to])


def pending(up, task):
    return wait_for(lambda: next(up.client.approvals(state="pending", task=task), None))


def on_a_terminal(up, text, *dialogue):
    """Runs the task, and types each reply once its cue has been shown. Gives all that was shown."""
    keyboard, terminal = pty.openpty()
    options = {"stdin": terminal, "stderr": terminal, "stdout": terminal}
    shown = b""

    def read():
        nonlocal shown
        while select.select([keyboard], [], [], 0)[0]:
            shown += os.read(keyboard, 4096)
        return shown.decode(errors="replace")

    with subprocess.Popen([*up.program, "run", text], env=up.env, **options) as process:
        try:
            for cue, reply in dialogue:
                start = len(shown.decode(errors="replace"))
                wait_for(lambda cue=cue, start=start: cue in read()[start:])
                reply() if callable(reply) else os.write(keyboard, f"{reply}\n".encode())
            wait_for(lambda: read() and process.poll() is not None)
        finally:
            process.kill()
    assert process.returncode == 0, read()
    return read()


def test_on_a_terminal_it_asks_inline_and_a_bad_edit_is_asked_again(up):
    shown = on_a_terminal(
        up,
        "Write to ann",
        ("[y]es", ""),
        ("[y]es", "e"),
        ("to change", '{"to": 7}'),
        ("[y]es", "e"),
        ("to change", '{"to": "amy"}'),
    )
    assert "to: ann" in shown
    assert "7 is not of type 'string'" in shown
    assert (mails(up, "ann"), mails(up, "amy")) == (0, 1)


def test_on_a_terminal_a_question_is_answered_and_a_call_rejected(up):
    assert "The user answers: Červený" in on_a_terminal(up, "Ask me", ("Your answer", "Červený"))
    shown = on_a_terminal(up, "Write to eve\u202e", ("[y]es", "n"), ("Why", "Not her."))
    assert "to: eve\\u202e" in shown
    assert "The reason: Not her." in shown


def test_on_a_terminal_an_answer_from_elsewhere_ends_the_prompt(up):
    def approve():
        up.client.decide(pending(up, None).id, "approve")

    assert "Sent." in on_a_terminal(up, "Write to gil", ("[y]es", approve))


def test_without_a_terminal_it_prints_a_command_that_answers(up):
    run = up.spawn("run", "Write to bob")
    command = wait_for(lambda: re.search(r"To answer: shunter (.*)\n", run.err()))[1].split()
    assert [item["id"] for item in up.json("approval", "list")["items"]] == command[-1:]
    assert mails(up, "bob") == 0

    assert up.shunter(*command).returncode == 0
    assert (run.wait(60), run.out(), mails(up, "bob")) == (0, "Sent.\n", 1)
    again = up.shunter(*command)
    assert (again.returncode, "already approved" in again.stderr) == (1, True)
    assert "It was approved by" in up.shunter("approval", "show", command[-1]).stdout


def test_an_executor_killed_after_a_tool_acted_leaves_an_unknown_outcome_and_one_effect(up):
    id = up.client.submit("Hang")
    up.client.decide(pending(up, id).id, "approve")
    wait_for(lambda: mails(up, "cyd"))
    os.kill(up.pid("executor"), signal.SIGKILL)

    request = pending(up, id)
    assert request.action_type == "unknown_outcome"
    up.client.decide(request.id, "reject")
    assert "It was not run again" in up.client.wait(id).answer
    assert mails(up, "cyd") == 1


def test_the_commands_for_tools_memories_schedules_and_settings(up):
    risks = {tool["name"]: tool["risk"] for tool in up.json("tool", "list")["items"]}
    assert (risks["office__look"], risks["office__send_mail"]) == ("safe", "medium")

    up.client.run("Keep this: bees like limes.")
    (memory,) = up.json("memory", "list", "--query", "lime")["items"]
    assert up.json("memory", "delete", str(memory["id"])) == {"deleted": memory["id"]}

    up.json("schedule", "add", "Hi", "--cron", "0 9 1 1 *", "--timezone", "Asia/Tokyo", "--id", "s")
    assert "0 9 1 1 * (Asia/Tokyo)" in up.shunter("schedule", "list").stdout
    up.json("schedule", "delete", "s")
    for arguments in (["max_goals", "NaN"], ["model_preference", b"\xff"]):
        assert up.shunter("settings", "set", *arguments).stderr.startswith("Error: m")
    assert up.client.schedules() == list(up.client.memories()) == []

    up.json("settings", "set", "require_approval", "delete, git_push", "--client", "default")
    assert up.client.run("Write to dan").answer == "Sent."
    (setting,) = up.json("settings", "unset", "require_approval", "--client", "default")["items"]
    assert setting["source"] == "default"


def test_a_request_a_schedule_and_a_setting_survive_the_death_of_everything(up):
    id = up.client.submit("Write to fay")
    request = pending(up, id)
    up.client.change_settings({"max_goals": 2})
    up.client.schedule("Hi", cron="0 9 1 1 *", id="kept")
    everything = descendants(up.supervisor)
    up.supervisor.kill()
    for process in alive(everything):
        with suppress(psutil.NoSuchProcess):
            process.kill()
    wait_for(lambda: not alive(everything))

    # With no system running, the command starts one that stores the answer and runs nothing.
    assert up.json("approval", "approve", request.id)["state"] == "approved"
    assert mails(up, "fay") == 0
    up.up()
    assert (up.client.wait(id).answer, mails(up, "fay")) == ("Sent.", 1)
    assert [schedule.id for schedule in up.client.schedules()] == ["kept"]
    assert next(s.value for s in up.client.settings() if s.key == "max_goals") == 2
