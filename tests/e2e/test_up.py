"""One `shunter up`, used as a user would and hurt as the world would."""

import asyncio
import json
import os
import re
import signal
import stat
import subprocess
from urllib.parse import urlsplit

import asyncpg
import httpx
import nats
import psutil
import pytest
import redis

from shunter.testing import REFERENCE_TASK, Gate, Reply, call, goals, triage
from shunter.testing import ScriptedModel as Model
from shunter_schemas import LlmCompleted, LlmRetrying, LlmStarted, ToolCompleted
from tests.support.scripts import STEPS, in_goal
from tests.support.system import TOKEN, System, alive, descendants
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow

KEY = "sk-test-0123456789abcdef"
WORKERS = ["triage", "planner", "executor", "approval", "llm", "coding", "ailog", "gateway"]


@pytest.fixture(scope="module")
def up(tmp_path_factory):
    """The reference task, whose goal `b` waits at `up.gate` before its last reply."""
    system = System(tmp_path_factory.mktemp("up"))
    (project := system.folder / "app").mkdir()
    (project / "notes.txt").touch()
    system.gate = None
    system.model = (
        Model()
        .when("refuse", Reply(f"Incorrect key: {KEY}", status=401), schema="triage")
        .when("", triage("complex_task"), schema="triage")
        .when("", goals(a=[], b=[], c=["a", "b"]), schema="decompose")
        .when("", STEPS, schema="plan")
        .when(
            lambda prompt: prompt.tool_results and in_goal("b") in prompt.text,
            lambda _: Reply("Found.", gate=system.gate),
        )
        .when(lambda prompt: prompt.tool_results, "Found.")
        .when(lambda prompt: prompt.tools, call("list_files"))
        .when("", "The survey is complete.")
    )
    with system.model.serve() as url:
        system.use(url, project, top="takeover_seconds = 3")
        system.env |= {"SHUNTER_MODELS__SCRIPTED__API_KEY_ENV": "MY_KEY", "MY_KEY": KEY}
        try:
            yield system.up()
        finally:
            system.close()


def held_midway(up):
    """Start the reference task, and let it run until only goal `b` is open, in a model call."""
    up.gate = gate = Gate()
    up.model.prompts.clear()
    id = up.client.submit(REFERENCE_TASK, project="app")
    wait_for(lambda: gate.held and "goal.settled" in up.history(id).types)
    up.gate = None
    return id, gate


def assert_finished_with_nothing_repeated(up, id, interrupted=0):
    assert up.client.wait(id).answer == "The survey is complete."
    history = up.history(id)
    history.assert_sound()
    assert (len(history.of(LlmCompleted)), len(history.of(ToolCompleted))) == (12, 3)
    assert len(history.of(LlmRetrying)) == interrupted
    assert len(up.model.prompts) == len(up.rows(id, 12 + interrupted)) == 12 + interrupted
    return history


def test_a_task_from_any_nats_client_passes_through_separate_processes_and_curl_shows_it(up):
    async def publish():
        nc = await nats.connect(up.status["submit_url"])
        body = {"text": REFERENCE_TASK, "task_id": "from-the-bus", "project": "app"}
        await nc.publish("shunter.submit.default", json.dumps(body).encode())
        await nc.drain()

    up.model.prompts.clear()
    asyncio.run(publish())
    wait_for(lambda: up.model.prompts)
    url = f"{up.status['url']}/v1/tasks/from-the-bus/events"
    curl = ["curl", "-sSN", "--noproxy", "*", "-H", f"Authorization: Bearer {TOKEN}", url]
    stream = subprocess.check_output(curl, text=True, timeout=60)

    types = re.findall(r"^event: (.*)$", stream, re.MULTILINE)
    assert (types[0], types[-1]) == ("task.submitted", "task.completed")
    history = assert_finished_with_nothing_repeated(up, "from-the-bus")
    assert {event.source for event in history} == {
        f"shunter/{name}" for name in WORKERS[:5] if name != "approval"
    }
    assert len({up.pid(name) for name in WORKERS}) == 8


def test_no_worker_loads_litellm_for_a_server_of_ones_own(up):
    def has_litellm(name):  # Its tokeniser is a native library, which shows among the mappings.
        return any(
            "tiktoken" in mapped.path for mapped in psutil.Process(up.pid(name)).memory_maps()
        )

    assert [name for name in WORKERS if has_litellm(name)] == []


def test_the_printed_link_opens_the_pages_once(up):
    (printed,) = re.findall(r"Open the pages: (\S+)", up.supervisor.err())
    for link in (printed, up.json("web")["url"]):
        first, second = (httpx.get(link, follow_redirects=True, trust_env=False) for _ in "12")
        assert (first.url.path, first.status_code, second.status_code) == (
            "/ui/@default/chat",
            200,
            401,
        )


def test_the_servers_are_private(up):
    for process in descendants(up.supervisor):
        listening = [c for c in process.net_connections() if c.status == psutil.CONN_LISTEN]
        assert {connection.laddr.ip for connection in listening} <= {"127.0.0.1"}
    port = {key: urlsplit(up.status[key]).port for key in ("nats_url", "postgres_url", "redis_url")}
    with pytest.raises(nats.errors.Error, match="Authorization"):
        asyncio.run(nats.connect(f"127.0.0.1:{port['nats_url']}", allow_reconnect=False))
    with pytest.raises(asyncpg.InvalidPasswordError):
        asyncio.run(asyncpg.connect(f"postgres://shunter:x@127.0.0.1:{port['postgres_url']}"))
    with pytest.raises(redis.AuthenticationError):
        redis.Redis("127.0.0.1", port["redis_url"]).ping()
    for name in ("system.json", "nats.conf", "valkey.conf", "secrets/postgres"):
        assert stat.S_IMODE((up.data / name).stat().st_mode) == 0o600


def test_status_names_every_process_and_its_text_form_hides_passwords(up):
    assert set(up.status) == {
        "url",
        "submit_url",
        "nats_url",
        "postgres_url",
        "redis_url",
        "processes",
    }
    assert [p["name"] for p in up.status["processes"]] == ["nats", "postgres", "redis", *WORKERS]
    text = up.shunter("status").stdout
    assert up.status["url"] in text
    for key in ("submit_url", "nats_url", "postgres_url", "redis_url"):
        assert urlsplit(up.status[key]).password not in text


def test_a_second_up_in_the_same_folder_is_refused_and_doctor_is_content(up):
    second = up.shunter("up")
    assert (second.returncode, "already running" in second.stderr) == (1, True)
    assert {check["result"] for check in up.json("doctor")["items"]} <= {"ok", "note"}


def test_the_task_and_log_commands(up):
    id, _ = held_midway(up)
    assert up.json("task", "show", id)["state"] == "executing"
    assert up.shunter("task", "cancel", id).stdout == f"Task {id} is cancelled.\n"
    rows = up.rows(id, 8)

    assert re.search(rf"^{id} .* cancelled ", up.shunter("task", "list").stdout, re.MULTILINE)
    exported = [json.loads(line) for line in up.shunter("task", "export", id).stdout.splitlines()]
    assert [event["id"] for event in exported] == [event.id for event in up.history(id)]
    assert len(up.shunter("log", "list", "--task", id).stdout.splitlines()) == 1 + len(rows)
    assert '--- reply\n{"kind": "complex_task"' in up.shunter("log", "show", str(rows[0].id)).stdout
    assert 'no task "nope"' in up.shunter("task", "show", "nope").stderr


def test_a_remote_system_is_reached_by_its_url_and_token(up, system):
    system.env |= {"SHUNTER_URL": up.status["url"], "SHUNTER_TOKEN": TOKEN}
    assert system.json("run", "--project", "app", "Survey it")["state"] == "completed"
    system.env["SHUNTER_TOKEN"] = "wrong"
    assert "valid token" in system.shunter("task", "list").stderr
    assert not system.data.exists()


def test_logs_are_json_and_hold_no_key(up):
    assert up.client.run("refuse").error.endswith("Incorrect key: [redacted]")
    passwords = [urlsplit(up.status[key]).password for key in ("nats_url", "postgres_url")]
    for name in WORKERS:
        text = (up.data / "logs" / f"{name}.log").read_text()
        assert {json.loads(line)["worker"] for line in text.splitlines()} == {name}
        assert not any(secret in text for secret in (KEY, TOKEN, *passwords))


@pytest.mark.parametrize("name", [*WORKERS, "postgres"])
def test_after_kill_9_the_restarted_process_takes_over(up, name):
    id, gate = held_midway(up)
    pid = up.pid(name)
    if name != "llm":
        # Frozen, it is handed its next messages, so that it dies with work in its hands.
        os.kill(pid, signal.SIGSTOP)
        gate.open()
        wait_for(lambda: not gate.held)
    os.kill(pid, signal.SIGKILL)

    assert_finished_with_nothing_repeated(up, id, interrupted=name == "llm")
    assert wait_for(lambda: up.pid(name) != pid)
    assert up.client.run("Survey it", project="app").state == "completed"


def test_a_frozen_replica_is_superseded_by_another_and_its_result_refused(up):
    id, gate = held_midway(up)
    frozen = up.pid("llm")
    os.kill(frozen, signal.SIGSTOP)
    gate.open()
    replica = up.spawn("worker", "llm")
    try:
        up.client.wait(id)
    finally:
        os.kill(frozen, signal.SIGCONT)
    replica.terminate()
    assert replica.wait(60) == 0

    history = assert_finished_with_nothing_repeated(up, id, interrupted=1)
    (second,) = (started for started in history.of(LlmStarted) if started.attempt == 2)
    assert second.worker.endswith(f":{replica.pid}")
    assert up.client.run("Survey it", project="app").state == "completed"
    assert up.history(id) == history


def test_a_task_survives_the_death_of_everything(up):
    id, _ = held_midway(up)
    started = descendants(up.supervisor)
    up.supervisor.kill()
    wait_for(lambda: not alive(started))
    assert up.shunter("status").returncode == 1

    up.up()
    assert_finished_with_nothing_repeated(up, id, interrupted=1)


def test_sigterm_stops_every_process(up):
    started = descendants(up.supervisor)
    up.supervisor.terminate()
    assert up.supervisor.wait(60) == 0
    assert alive(started) == []
