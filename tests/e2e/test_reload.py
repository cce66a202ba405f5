"""`shunter reload` and SIGHUP, on a running system."""

import signal
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from shunter.local.folder import Folder
from shunter.testing import Gate, Reply, ScriptedModel
from tests.support.system import TOKEN, System, alive
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def up(tmp_path_factory):
    system = System(tmp_path_factory.mktemp("reload"))
    system.gate, system.port = Gate(), Folder(system.folder).port("listener")
    model = (
        ScriptedModel().when("Slow", Reply(["Half, ", "whole."], gate=system.gate)).when("", "Hi.")
    )

    def configure(*names, top=""):
        own = f'id = "openai/m"\napi_base = "{url}"\nslots = 1\n'
        system.configure(top + "".join(f"\n[models.{name}]\n{own}" for name in names))

    with model.serve() as url:
        system.models = configure
        configure("old")
        try:
            yield system.up("--without", "triage", "--without", "planner", "--without", "coding")
        finally:
            system.close()


def chat(url, model, text="Hi", **fields):
    body = {"model": model, "messages": [{"role": "user", "content": text}], **fields}
    headers = {"Authorization": f"Bearer {TOKEN}"}
    return httpx.post(
        f"{url}/v1/chat/completions", json=body, headers=headers, trust_env=False, timeout=120
    )


def test_a_reload_reaches_every_worker_and_breaks_no_stream(up):
    url, by_hand = up.status["url"], up.spawn("worker", "approval")
    wait_for(lambda: "worker.started" in by_hand.err())
    old = [psutil.Process(process["pid"]) for process in up.status["processes"][3:]]
    with ThreadPoolExecutor() as pool:
        stream = pool.submit(chat, url, "old", "Slow", stream=True)
        wait_for(lambda: up.gate.held)
        up.models("old", "new", top=f"[listeners.local]\nport = {up.port}")
        assert "differs from the config that runs" in up.shunter("doctor").stdout
        assert up.shunter("reload").returncode == 0
        up.gate.open()
        assert '"whole."' in stream.result().text
    assert chat(url, "new").is_success
    assert httpx.get(f"http://127.0.0.1:{up.port}", trust_env=False).text == "Ollama is running"
    wait_for(lambda: not alive(old) and by_hand.err().count("worker.started") == 2)
    assert up.shunter("doctor").returncode == 0


@pytest.mark.parametrize(
    ("top", "words"),
    [
        ("prot = 1", 'Did you mean "port"?'),
        ("port = 1", "port can't change"),
        ('[models.x]\nid = "python/no.such:model"', "can't import"),
    ],
)
def test_a_wrong_config_is_refused_and_changes_nothing(up, top, words):
    before = up.json("status")["processes"]
    up.models("other", top=top)
    done = up.shunter("reload")
    assert (done.returncode, words in done.stderr) == (1, True), done.stderr
    assert up.json("status")["processes"] == before
    assert chat(up.status["url"], "other").status_code == 404


def test_a_worker_that_restarts_keeps_the_running_config_until_sighup(up):
    up.models("later")
    psutil.Process(pid := up.pid("llm")).kill()
    wait_for(lambda: up.pid("llm") != pid)
    assert chat(up.status["url"], "later").status_code == 404
    up.supervisor.send_signal(signal.SIGHUP)
    wait_for(lambda: chat(up.status["url"], "later").is_success, 100)


@pytest.mark.parametrize("signals", [1, 2])
def test_sigterm_lets_a_stream_end_unless_it_comes_twice(system, signals):
    def refuses():
        try:
            return not httpx.get(f"{system.status['url']}/healthz", trust_env=False)
        except httpx.TransportError:
            return True

    model = ScriptedModel().when("", Reply(["Half, ", "whole."], gate=(gate := Gate())))
    with model.serve() as url, ThreadPoolExecutor() as pool:
        system.use(url)
        system.up("--without", "triage", "--without", "planner", "--without", "coding")
        stream = pool.submit(chat, system.status["url"], "scripted", stream=True)
        wait_for(lambda: gate.held)
        system.supervisor.terminate()
        wait_for(refuses)
        if signals == 2:
            system.supervisor.terminate()
            system.supervisor.wait(60)
        gate.open()
        text = "" if stream.exception() else stream.result().text
        assert ("whole." in text) == (signals == 1)
        assert system.supervisor.wait(60) == 0
