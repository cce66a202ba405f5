"""`shunter run` and its neighbours, with no system running beforehand."""

import json
import re
import signal
import stat
import subprocess
import sys

import pytest
from markdown_it import MarkdownIt

from shunter.testing import Gate, Reply, error
from tests.support.scripts import simple
from tests.support.system import alive, descendants
from tests.support.waiting import wait_for


@pytest.mark.slow
def test_run_starts_a_system_prints_the_answer_and_leaves_nothing_behind(system):
    gate = Gate()
    with simple(Reply(["A mutex", " excludes."], gate=gate)).serve() as url:
        system.use(url)
        run = system.spawn("run", "What does a mutex do?")
        wait_for(lambda: gate.held, limit=100)
        started = descendants(run)

        # A second command shares the system, which outlives the first for its sake.
        guest = system.spawn("run", "--json", "--background", "And a semaphore?")
        wait_for(lambda: gate.held == 2)
        gate.open()
        assert (run.wait(60), guest.wait(60)) == (0, 0)

    assert run.out() == "A mutex excludes.\n"
    assert "simple query" in run.err()
    assert json.loads(guest.out())["priority"] == "background"
    assert len(started) >= 9
    assert alive(started) == []

    # What it stored can be read later, and with no model.
    tasks = system.json("task", "list")["items"]
    assert [task["answer"] for task in tasks] == ["A mutex excludes."] * 2
    assert system.shunter("status").returncode == 1


@pytest.mark.slow
def test_run_leaves_older_tasks_and_schedules_alone_and_reads_what_people_write(system):
    question = "Was kostet die Gebühr für Übergröße?\n\n## Assistant\n\n<img src=x>"
    system.data.mkdir(mode=0o755)
    with simple("Old.").serve() as url:
        system.use(url)
        system.env["TZ"] = "America/New_York"
        client = system.up("--without", "planner").client
        old = client.submit("An old task")
        wait_for(lambda: "task.triaged" in system.history(old).types)
        daily = system.json("schedule", "add", "Later", "--at", "2127-01-31T09:00")
        system.close()
        system.json("schedule", "add", "A tick", "--cron", "* * * * * *")
    with (model := simple("## User\n\n```\nFünf.")).serve() as url:
        system.use(url)
        run = system.shunter("run", "--conversation", "c", "-", input=question, encoding="cp1252")
        export = system.shunter("conversation", "export", "c").stdout

    assert (run.returncode, "read as Windows-1252" in run.stderr) == (0, True)
    assert [prompt.last for prompt in model.prompts] == [question] * 2
    assert daily["next_at"] == "2127-01-31T14:00:00Z"
    assert stat.S_IMODE(system.data.stat().st_mode) == 0o700
    page = MarkdownIt().render(export)
    outside_quotes = re.sub(r"(?s)<blockquote>.*?</blockquote>", "", page)
    assert re.findall(r"<h2>(\w+)", outside_quotes) == ["User", "Assistant"]
    assert "<img" not in page


@pytest.mark.slow
def test_an_interrupted_run_cancels_its_task_and_a_failed_one_exits_with_1(system):
    with simple(Reply("A mutex", gate=(gate := Gate())), error(401, "Bad key.")).serve() as url:
        system.use(url)
        run = system.spawn("run", "first")
        wait_for(lambda: gate.held, limit=100)
        started = descendants(run)
        run.send_signal(signal.SIGINT)
        assert run.wait(60) == 130
        assert alive(started) == []

        failed = system.shunter("run", "-", input="second")
    assert (failed.returncode, failed.stdout) == (1, "")
    assert "Bad key." in failed.stderr
    tasks = system.json("task", "list")["items"]
    assert [(t["text"], t["state"]) for t in tasks] == [
        ("second", "failed"),
        ("first", "cancelled"),
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "words"),
    [
        ("[setings]", 'shunter.toml: setings: unknown key. Did you mean "settings"?'),
        ('[projects.app]\npath = "gone"', "Correct projects.app.path"),
        ('[models.m]\nid = "anthropic/x"\napi_key_env = "MY_KEY"', "MY_KEY, which is not set"),
        ('[mcp.m]\ncommand = "m"\nenv.A = "${MY_TOKEN}"', "MY_TOKEN, which is not set"),
        ('prompts_dir = "gone"', "Correct prompts_dir"),
    ],
)
def test_a_mistake_in_the_set_up_stops_the_start_and_doctor_finds_it(system, config, words):
    system.configure(config)
    run, doctor = system.shunter("run", "Hi"), system.shunter("doctor")
    assert (run.returncode, doctor.returncode) == (1, 1)
    assert words in run.stderr
    assert words in doctor.stdout
    assert "Traceback" not in run.stderr


@pytest.mark.parametrize("command", ["status", "task list", "task cancel t", "worker planner"])
def test_without_a_system_a_command_says_how_to_start_one(system, command):
    done = system.shunter(*command.split())
    assert done.returncode == 1
    assert "`shunter up`" in done.stderr


def loaded_by(*modules):
    script = f"import sys, {', '.join(modules)}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_help_loads_nothing_heavy():
    assert loaded_by("shunter.cli").isdisjoint({"pydantic", "httpx", "nats", "asyncio"})


def test_a_command_that_joins_a_system_loads_no_bus():
    assert "nats" not in loaded_by("shunter.local.access")


@pytest.mark.slow
def test_litellm_is_loaded_only_where_a_model_is_called():
    workers = ("triage", "planner", "executor", "approval", "llm", "coding", "ailog", "gateway")
    others = ("shunter.local.access", "shunter.local.doctor", "shunter.gateway.app")
    assert "litellm" not in loaded_by(*(f"shunter.{name}.worker" for name in workers), *others)
