"""vLLM's sleep mode and a program of the user's, on one card with Ollama."""

import re
import shlex
import socket
import sys

import psutil
import pytest
from starlette.responses import JSONResponse, Response

from shunter.base.cancellation import stop
from tests.support.card import card as card
from tests.support.loopback import Loopback
from tests.support.servers import new_folder
from tests.support.stack import refusal, said
from tests.support.system import alive
from tests.support.waiting import until

pytestmark = pytest.mark.slow

MAIN = {"main": {"vram_gb": 24}}
PROGRAM = """
import os, subprocess, sys, time
from shunter.testing import ScriptedModel
helper = subprocess.Popen(["sleep", "600"], start_new_session=True)
with ScriptedModel().when("", f"{os.getpid()} {helper.pid}").serve(int(sys.argv[1])):
    time.sleep(600)
"""


class Vllm(Loopback):
    """As its documentation has it: a request doesn't wake it, and a sleep answers with no body."""

    def __init__(self, folder):
        super().__init__(folder, self._handle)
        self.asleep, self.moves = False, []

    async def _handle(self, request):
        match request.method, request.url.path:
            case "GET", "/is_sleeping":
                return JSONResponse({"is_sleeping": self.asleep})
            case "GET", "/v1/models":
                return JSONResponse({"object": "list", "data": [{"id": "Acme/Big"}]})
            case "POST", "/sleep" | "/wake_up" as path:
                self.asleep = path == "/sleep"
                self.moves.append(f"{path}?{request.url.query}".strip("/?"))
                return Response()
        assert not self.asleep
        return JSONResponse({"choices": [{"message": {"content": "From vLLM."}}]})


async def test_vllm_sleeps_for_another_servers_model_and_wakes_for_its_own(stack, ollama, tmp_path):
    vllm = await Vllm(new_folder(tmp_path / "vllm")).start()
    ollama.model.when("", "From Ollama.")
    servers = {"box": {"kind": "ollama", "url": ollama.url}, "v": {"kind": "vllm", "url": vllm.url}}
    await stack.serve_models(
        gpus=MAIN, servers={k: s | {"gpu": "main"} for k, s in servers.items()}
    )
    assert (said(await stack.chat("a")), vllm.moves) == ("From Ollama.", ["sleep?level=1"])
    assert said(await stack.chat("Acme/Big")) == "From vLLM."
    assert (vllm.moves[1:], ollama.loaded) == (["wake_up"], {})
    assert "Acme/Big" in (await stack.http.get("/v1/models")).text
    await vllm.stop()


async def test_what_a_sleeping_vllm_keeps_does_not_stop_it_from_waking(stack, card, tmp_path):
    vllm = await Vllm(new_folder(tmp_path / "vllm")).start()
    vllm.asleep = True
    servers = {"v": {"kind": "vllm", "url": vllm.url, "gpu": "main"}}
    models = {"Acme/Big": {"vram_gb": 23, "allow_spill": False}}
    await stack.serve_models(gpus={"main": {}}, servers=servers, models=models)
    assert said(await stack.chat("Acme/Big", priority="background")) == "From vLLM."
    assert (await stack.gpu())["models"][0]["slots"] > 1
    await vllm.stop()


async def test_a_router_tells_what_is_in_memory_and_with_how_many_slots(stack, tmp_path):
    async def handle(request):
        if request.url.path == "/props":
            return JSONResponse({"total_slots": 4, "default_generation_settings": {"n_ctx": 999}})
        return JSONResponse({"data": [{"id": each, "status": {"value": each}} for each in states]})

    states = ("loaded", "sleeping", "downloading", "downloaded", "incomplete", "unloaded")
    router = await Loopback(new_folder(tmp_path / "router"), handle).start()
    await stack.serve_models(
        gpus=MAIN, servers={"r": {"kind": "llama.cpp", "url": router.url, "gpu": "main"}}
    )
    assert refusal(await stack.chat("downloading"))[0] == 404
    models = (await stack.gpu())["models"]
    assert [(m["name"], m["slots"], m["context"]) for m in models] == [("loaded", 4, 999)]
    await router.stop()


def program(code=PROGRAM, **more):
    command = f"{shlex.join([sys.executable, '-c', code])} {{port}}"
    return {"command": command, "gpu": "main", "vram_gb": 20, **more}


async def started(stack):
    return [psutil.Process(int(pid)) for pid in said(await stack.chat("own")).split()]


async def test_a_program_is_started_when_needed_and_stopped_with_its_children(stack, ollama):
    stack.tune(first_model_retry=0.01, model_server_poll=0.1)
    ollama.model.when("", "From Ollama.")
    await stack.serve_models(gpus=MAIN, models={"own": program(), "a": ollama.config("a")})
    first = await started(stack)
    assert await started(stack) == first
    assert (said(await stack.chat("a")), alive(first)) == ("From Ollama.", [])

    second = await started(stack)
    second[0].kill()
    await until(lambda: not alive(second))
    third = await started(stack)
    await stack.stop("llm")
    assert alive(third) == []


async def test_a_port_is_taken_by_a_listener_and_not_by_a_closed_connection(stack):
    ends = program("raise SystemExit('It has started.')", attempts=1)
    await stack.serve_models(gpus=MAIN, models={"own": ends})
    port = int(re.search(r"127.0.0.1:(\d+)", refusal(await stack.chat("own"))[1])[1])
    with socket.socket() as other:
        other.bind(("127.0.0.1", port))
        other.listen()
        assert "another program has taken its port" in refusal(await stack.chat("own"))[1]
        with socket.create_connection(("127.0.0.1", port)) as caller:
            while (accepted := other.accept())[1] != caller.getsockname():
                accepted[0].close()
            accepted[0].close()
    assert "has started" in refusal(await stack.chat("own"))[1]


async def test_a_program_ends_when_its_worker_is_killed(stack, system):
    stack.configure(gpus=MAIN, models={"own": program()})
    worker = system.worker("llm", stack.config)
    stack.http = await stack.gateway()
    processes = await started(stack)
    worker.kill()
    await until(lambda: not alive(processes))


async def test_a_program_that_fails_says_why_and_gets_no_key(stack, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test-0123456789abcdef")
    code = "import os, sys; sys.exit('no weights, key: %s' % os.environ.get('OPENAI_API_KEY'))"
    await stack.serve_models(gpus=MAIN, models={"own": program(code, attempts=1)})
    assert "ended with status 1. no weights, key: None" in refusal(await stack.chat("own"))[1]


async def test_a_program_outlives_a_worker_that_has_a_successor(stack):
    await stack.serve_models(gpus=MAIN, models={"own": program()})
    first = await started(stack)
    await stack.start("llm")
    await stack.stop("llm", only=0)
    assert await started(stack) == first
    await stack.stop("llm")
    assert alive(first) == []


async def test_a_load_for_nobody_gives_way_to_another(stack, ollama):
    async def is_loading():
        return any(model["state"] == "loading" for model in (await stack.gpu())["models"])

    ollama.model.when("", "From Ollama.")
    never = program("import time; time.sleep(600)", vram_gb=1)
    await stack.serve_models(gpus=MAIN, models={"own": never, "a": ollama.config("a")})
    caller = stack.chat("own")
    await until(is_loading)
    await stop(caller)
    assert (said(await stack.chat("a")), await is_loading()) == ("From Ollama.", False)
