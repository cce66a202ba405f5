"""The operator's commands, on a whole system."""

import json
import shutil
import subprocess
from contextlib import ExitStack
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from shunter.testing import ScriptedModel as Model
from shunter.testing import call, triage
from shunter_schemas import LlmStarted, ToolRequested
from tests.support.scripts import doing, simple
from tests.support.system import TOKEN, System
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow

MAIL = call("office__send_mail", to="ann")
LESSON = call("remember", kind="lesson", text="Bees like lime trees.")
SECOND = '[models.other]\nid = "openai/other"\napi_base = "{}"\n'
FREE = "usd_per_million_input = 0\nusd_per_million_output = 0\n"


def with_office(system, office, url, more=""):
    system.use(url, top="takeover_seconds = 3")
    table = office.config | {"cwd": "/"}  # An approval is bound to it, and outlasts a restore.
    server = "".join(f"{key} = {json.dumps(value)}\n" for key, value in table.items())
    with (system.folder / "shunter.toml").open("a") as config:
        config.write(f"[mcp.office]\n{server}{more}")


def asked(system, id):
    return wait_for(lambda: system.client.task(id).approvals)[0]


@pytest.fixture
def restored(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    yield (system := System(tmp_path / "elsewhere"))
    system.close()


@pytest.mark.timeout(600)
def test_a_task_is_tailed_forked_and_deleted_and_a_backup_restores_the_rest(
    system, restored, office
):
    with doing(LESSON, MAIL).serve() as url:
        second = SECOND.format(url) + FREE + '[tiers]\nlocal_standard = "scripted"\n'
        for each in (system, restored):
            with_office(each, office, url, second)
        client = system.up().client
        done = client.submit(
            "Write to Ann: bees like lime trees",
            conversation="c",
            metadata={"large": "bee " * 200_000},
        )
        tail = system.spawn("tail", "--task", done, "--type", "tool.*")
        client.decide(asked(system, done), "approve")
        answer = client.wait(done).answer
        assert tail.wait(30) == 0
        assert "tool.requested  office__send_mail(to=" in tail.out()

        began = max(seq for seq, event in client.history(done) if event.type == "tool.started")
        (system.folder / "act.md").write_bytes(b"\xef\xbb\xbfBe brief.\r\n")
        options = ["--at", str(began), "--model", "other", "--prompt", "act.md"]
        fork = system.json("task", "fork", done, *options)["id"]
        step = system.history(fork).one(LlmStarted)
        assert step.model == "other"
        assert step.chat.messages[0].content.startswith("Be brief.\n\n")
        assert system.json("task", "delete", fork) == {
            "deleted": fork,
            "copies": [{"kind": "original", "name": done}],
        }
        assert system.json("log", "rebuild")["events"] == len(system.history(done))
        assert system.json("dead-letter", "list")["items"] == []

        waiting = client.submit("Write again: bees like lime trees")
        pending = asked(system, waiting)
        client.schedule("Count", cron="0 9 1 1 *", id="yearly")
        client.change_settings({"max_goals": 2})
        rows = system.rows(done, 5)
        old_key = client.add_key("old")
        bus_user = system.json("client", "nats-url", "default")
        subprocess.run(
            ["git", "init", "-q", system.data / "repositories/app/mirror.git"], check=True
        )
        system.json("backup", "saved")
        assert "Stop it first" in system.shunter("restore", "saved").stderr
        system.close()
        system.json("backup", "cold")
        assert "already has the stream" in system.shunter("restore", "saved").stderr

        shutil.copytree(system.folder / "saved", cut := restored.folder / "cut")
        (cut / "tasks.csv").write_bytes(b"")
        assert "tasks.csv has 0 bytes" in restored.shunter("restore", "cut").stderr
        said = restored.json("restore", system.folder / "saved")
        assert ([key["id"] for key in said["keys"]], said["open_tasks"]) == ([old_key.id], 1)
        client = restored.up().client
        assert restored.json("client", "nats-url", "default") == bus_user
        assert "A backup has been restored" in client.approval(pending).impact
        assert (restored.data / "repositories/app/mirror.git").is_dir()
        assert len(client.task(done).metadata["large"]) == 800_000
        assert [task.id for task in client.tasks()] == [waiting, done]
        assert [*client.ai_log(done)] == rows
        assert [turn.answer for turn in client.turns("c")] == [answer]
        assert [schedule.id for schedule in client.schedules()] == ["yearly"]
        assert [memory.text for memory in client.memories()] == ["Bees like lime trees."]
        assert next(s.value for s in client.settings() if s.key == "max_goals") == 2
        client.decide(pending, "approve")
        assert client.wait(waiting).error is None
        assert len(restored.history(waiting).of(ToolRequested)) == 2
        assert len(office.calls("send_mail")) == 2


GOLDEN = """
[[tasks]]
name = "sum"
text = "What is 2 + 2?"
contains = "FOUR"
max_cost_usd = 0

[[tasks]]
name = "mail"
text = "Write to Ann"
calls = ["office__send_mail"]
matches = "rejected"
"""


def test_eval_compares_two_configs_and_declines_what_is_risky(system, office):
    def model(sum):
        return (
            Model()
            .when("2 + 2", triage("simple_query"), schema="triage")
            .when("", triage("direct_command"), schema="triage")
            .when("2 + 2", sum)
            .when(lambda prompt: prompt.tool_results, lambda prompt: prompt.last)
            .when("", MAIL)
        )

    with model("It is four.").serve() as good, model("It is five.").serve() as bad:
        for name, url in {"good.toml": good, "bad.toml": bad}.items():
            with_office(system, office, url, "[settings]\nrequire_approval = []\n")
            shutil.copy(system.folder / "shunter.toml", system.folder / name)
        (system.folder / "golden.toml").write_text(GOLDEN)
        done = system.shunter(
            "eval", "golden.toml", "--config", "good.toml", "--config", "bad.toml", timeout=250
        )
    header, sum, mail, total = (line.split() for line in done.stdout.splitlines())
    assert (done.returncode, header[1::3]) == (1, ["good.toml", "bad.toml"]), done.stderr
    assert (sum[1::3], mail[1::3]) == (["passed", "FAILED"], ["passed", "passed"])
    assert (total[1:4], total[6:9]) == (["2", "of", "2"], ["1", "of", "2"])
    assert "bad.toml: sum: The answer lacks 'FOUR'." in done.stderr
    assert (office.calls("send_mail"), system.data.exists()) == ([], False)


def test_eval_spends_nothing_without_a_budget(system):
    with (model := simple("It is four.")).serve() as url:
        prices = "usd_per_million_input = 1\nusd_per_million_output = 1\n"
        system.configure(f'[models.m]\nid = "openai/m"\napi_base = "{url}"\n{prices}')
        (system.folder / "golden.toml").write_text('[[tasks]]\nname = "sum"\ntext = "2 + 2?"\n')
        done = system.shunter("eval", "golden.toml")

    assert (done.returncode, "--budget" in done.stderr, len(model.prompts)) == (1, True, 0)


def test_the_gateway_takes_more_callers_than_the_shell_allows_open_files(system):
    system.program = ["sh", "-c", 'ulimit -Sn 256 && exec "$0" "$@"', *system.program]
    with simple("Hi.").serve() as model_url, ExitStack() as connections:
        system.use(model_url)
        url = urlsplit(system.up().status["url"])
        callers = [HTTPConnection(url.hostname, url.port, timeout=30) for _ in range(400)]
        for caller in callers:
            connections.callback(caller.close)
            caller.request("GET", "/v1/events", headers={"Authorization": f"Bearer {TOKEN}"})
        assert {caller.getresponse().status for caller in callers} == {200}
