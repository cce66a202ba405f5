"""A program with its own routes shares a card with Ollama."""

import asyncio
import hashlib
import os
from contextlib import AsyncExitStack

import aiohttp
import httpx
import psutil
import pytest

from benchmarks.painter import COMMAND, painter
from shunter.bus.leases import ExpiringKeys
from shunter.gateway.programs.port import ProgramPort
from shunter.llm.gpu import cards
from shunter.testing import Gate, Reply
from tests.support.access import items, key, ok
from tests.support.card import card as card
from tests.support.servers import new_folder
from tests.support.stack import TOKEN, refusal, said
from tests.support.waiting import until

pytestmark = pytest.mark.slow

COMFY = {"kind": "comfyui"}


@pytest.fixture
async def own(tmp_path):
    """A client of the program's own port."""
    with painter(new_folder(tmp_path / "painter").port("painter")) as url:
        async with httpx.AsyncClient(base_url=url, trust_env=False, verify=False) as http:
            yield http


@pytest.fixture
def gate():
    return Gate()


@pytest.fixture
async def serve(stack, ollama, gate):
    stack.tune(model_server_poll=0.1, least_swap_wait=0.2, swap_wait_factor=0, presumed_load=0)
    ollama.model.when("hold", Reply("Held.", gate=gate)).when("", "Hi.")

    async def serve(gpu=(), **program):
        await stack.serve_models(
            gpus={"main": {"vram_gb": 24, **dict(gpu)}},
            models={name: ollama.config(name) for name in ("a", "small")},
            programs={"comfy": {"port": 8188, "vram_gb": 16, **program}},
        )
        return await open_port()

    async def open_port():
        port = ProgramPort(stack.http.app.state, stack.config, "comfy")
        await opened.enter_async_context(port.listening(0))
        url = f"http://127.0.0.1:{port.port}"
        http = httpx.AsyncClient(base_url=url, timeout=60, trust_env=False, verify=False)
        return await opened.enter_async_context(http)

    async with AsyncExitStack() as opened:
        yield serve


@pytest.fixture
async def comfy(serve, own, stack):
    http = await serve(**COMFY, url=str(own.base_url))
    await until(lambda: noted(own, "freed"))
    return http


async def noted(program, what):
    return [note for note in await ok(program.get("/notes")) if note["what"] == what]


async def state_of(stack, name):
    return next((m["state"] for m in (await stack.gpu())["models"] if m["name"] == name), None)


async def waiting(stack):
    return (await stack.gpu())["queue"]


async def is_idle(stack):
    return not (await stack.gpu())["running"]


def a_call(stack, token=TOKEN):
    body = {"model": "a", "messages": [{"role": "user", "content": "Hi"}]}
    url = str(stack.http.base_url.join("/v1/chat/completions"))
    return {"url": url, "json": body, "headers": {"Authorization": f"Bearer {token}"}}


@pytest.mark.usefixtures("with_ailog")
async def test_a_job_waits_for_the_card_keeps_it_until_it_is_done_and_is_then_freed(
    stack, ollama, gate, own, comfy
):
    first = stack.chat("a", "hold")
    await until(lambda: gate.held)
    job = asyncio.create_task(comfy.post("/api/prompt", json={"hold": True}))
    (turn,) = await until(lambda: waiting(stack))
    assert (turn["caller"], await noted(own, "began")) == ("comfy", [])
    gate.open()
    assert (said(await first), (await job).status_code, ollama.loaded) == ("Held.", 200, {})

    second = stack.chat("a")
    (call,) = await until(lambda: waiting(stack))
    assert call["wait"]["reason"] == 'Model "a" needs the memory that the program "comfy" is using.'
    assert (said(await stack.chat("small")), second.done()) == ("Hi.", False)
    await own.post("/finish")
    assert said(await second) == "Hi."
    assert [note["jobs"] for note in await noted(own, "freed")] == [0, 0]

    async def logged():
        rows = await items(stack.http, "/v1/ai-log?model=comfy")
        return [row for row in rows if row["status"] == "success"]

    (row,) = await until(logged)
    assert (row["action"], row["caller"]) == ("turn", "comfy")
    usage = (await ok(stack.http.get("/v1/costs")))["by_caller"]
    assert next(each for each in usage if each["caller"] == "comfy")["gpu_seconds"] > 0


async def test_more_jobs_are_taken_at_once_and_one_turn_covers_them(stack, own, comfy):
    for _ in range(5):
        await ok(comfy.post("/prompt", json={"hold": True}))

    async def has_one_turn():
        return len((await stack.gpu())["running"]) == 1

    await until(has_one_turn)
    assert (await ok(comfy.get("/prompt")))["exec_info"]["queue_remaining"] == 5


async def test_paths_uploads_and_websockets_pass_and_are_no_work(stack, ollama, comfy):
    said(await stack.chat("a"))
    data, target = os.urandom(20_000_000), "/userdata/a%2Fb.json?x=%20&y=a+b"
    seen = await ok(comfy.get(target, headers={"Cookie": "a=b", "Origin": str(comfy.base_url)}))
    assert (seen["target"], seen["headers"]["Cookie"]) == (target, "a=b")
    assert f"http://{seen['headers']['Host']}" == seen["headers"]["Origin"]
    uploaded = await ok(comfy.post("/upload", content=data, headers={"Content-Encoding": "gzip"}))
    assert uploaded["sha256"] == hashlib.sha256(data).hexdigest()

    url = str(comfy.base_url.join("/ws?clientId=1"))
    async with (
        aiohttp.ClientSession() as http,
        http.ws_connect(url, max_msg_size=0, protocols=["other", "paint"]) as page,
    ):
        await page.send_str("héllo")
        await page.send_bytes(data)
        assert (await page.receive_str(), await page.receive_bytes() == data) == ("héllo", True)
        assert (page.protocol, said(await stack.chat("a"))) == ("paint", "Hi.")
        await page.send_str("bye")
        assert (await page.receive()).data == 4000
    assert (await state_of(stack, "comfy"), len(ollama.moves)) == ("unloaded", 1)


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://evil.example"},
        {"Host": "evil.example"},
        {"Origin": "null", "Upgrade": "websocket"},
    ],
)
async def test_a_strangers_page_is_refused(own, comfy, headers):
    assert (await comfy.post("/prompt", json={}, headers=headers)).status_code == 403
    assert await noted(own, "began") == []


async def test_a_job_that_calls_a_model_does_not_wait_for_itself(stack, ollama, own, comfy):
    await ok(comfy.post("/prompt", json={"hold": True, "call": a_call(stack)}))
    other = stack.chat("a")
    await until(lambda: waiting(stack))
    await ok(comfy.post("/finish"))

    (called,) = await until(lambda: noted(own, "called"))
    assert called["body"]["choices"][0]["message"]["content"] == "Hi."
    assert said(await other) == "Hi."
    # The model gave the borrowed memory back, and was loaded again once the program was freed.
    assert ollama.moves == ["load a", "unload a with 0 running", "gone", "load a"]


async def test_a_job_whose_process_is_hidden_is_known_by_its_key(stack, serve, own, monkeypatch):
    monkeypatch.setattr("shunter.llm.gpu.programs.addresses_of", lambda _: set())
    await serve(**COMFY, url=str(own.base_url), callers=["nodes"])
    nodes = await key(stack.http, "default", "submit", name="nodes")
    await ok(own.post("/prompt", json={"hold": True, "call": a_call(stack, nodes.token)}))

    async def is_seen():
        return not await is_idle(stack)

    await until(is_seen)
    await own.post("/finish")
    assert (await until(lambda: noted(own, "called")))[0]["status"] == 200


@pytest.mark.usefixtures("card")
async def test_a_job_that_nothing_identifies_gets_its_call_once_the_card_is_quiet(
    stack, serve, own, monkeypatch
):
    readings = []
    monkeypatch.setattr(cards, "busy_percent", lambda _: readings.append(percent) or percent)
    percent = 100
    stack.tune(quiet_card=0.1)
    comfy = await serve(**COMFY, url=str(own.base_url))
    await ok(comfy.post("/prompt", json={"hold": True}))
    call = stack.chat("a")
    await until(lambda: len(readings) > 8)
    assert not call.done()
    percent = 0
    assert said(await call) == "Hi."


async def test_a_job_keeps_the_card_when_shunter_restarts(stack, ollama, own, comfy):
    stack.configure(stop_seconds=0, stop_write_seconds=0)
    await ok(comfy.post("/prompt", json={"hold": True}))
    await stack.stop("llm")
    await stack.start("llm")
    call = stack.chat("a")
    await until(lambda: waiting(stack))
    assert (ollama.loaded, len(await noted(own, "freed"))) == ({}, 1)
    await own.post("/finish")
    assert said(await call) == "Hi."


async def test_a_replica_that_leads_again_no_longer_knows_that_a_program_is_empty(
    stack, serve, own
):
    """The leader in between may have let it take its memory."""
    stack.configure(takeover_seconds=2)
    await serve(**COMFY, url=str(own.base_url))
    await until(lambda: noted(own, "freed"))
    first = stack.queue()
    while not first.stopped:
        await ExpiringKeys(stack.log.js).put("gpu.main", b"another replica", 1)
        await asyncio.sleep(0.1)

    async def is_freed_again():
        return len(await noted(own, "freed")) > 1

    await until(is_freed_again)


async def test_a_program_that_may_hold_nothing_still_waits_for_its_memory(
    stack, ollama, serve, own
):
    stack.tune(presumed_load=600)
    async with httpx.AsyncClient(trust_env=False) as http:
        await ok(http.post(f"{ollama.url}/api/generate", json={"model": "a"}))
    comfy = await serve(**COMFY, url=str(own.base_url))
    await ok(comfy.post("/prompt", json={}))
    assert ollama.loaded == {}


async def test_an_operator_ends_a_job_and_a_request_that_waits(stack, gate, own, comfy):
    await ok(comfy.post("/prompt", json={"hold": True}))
    (turn,) = (await stack.gpu())["running"]
    assert (await ok(stack.http.post(f"/v1/calls/{turn['task']}/cancel")))["jobs"] == 1
    call = stack.chat("a", "hold")
    await until(lambda: gate.held)

    job = asyncio.create_task(comfy.post("/prompt", json={}))
    await until(lambda: waiting(stack))
    await ok(stack.http.post("/v1/callers/comfy/cancel"))
    assert refusal(await job) == (499, "An operator has cancelled the call.")
    assert (len(await noted(own, "began")), call.done()) == (1, False)


async def test_a_command_is_started_for_work_and_stopped_for_a_model_but_not_for_its_page(
    stack, ollama, serve
):
    program = await serve(command=COMMAND, needs_gpu=["POST /paint"])
    pid = (await ok(program.post("/paint", json={})))["pid"]
    assert (await ok(program.get("/style.css")))["pid"] == pid
    assert (said(await stack.chat("a")), psutil.pid_exists(pid)) == ("Hi.", False)

    polled = await program.get("/progress", headers={"Referer": str(program.base_url)})
    assert (polled.status_code, list(ollama.loaded)) == (503, ["a:latest"])
    opened = await program.get("/", headers={"Accept": "text/html"})
    assert (opened.status_code, ollama.loaded) == (200, {})


async def test_comfyui_is_started_for_its_page_without_a_turn_and_is_only_freed(
    stack, ollama, serve
):
    comfy = await serve(**COMFY, command=COMMAND)
    said(await stack.chat("a"))
    pid = (await ok(comfy.get("/")))["pid"]
    assert list(ollama.loaded) == ["a:latest"]
    await ok(comfy.post("/prompt", json={}))
    said(await stack.chat("a"))
    assert ((await ok(comfy.get("/")))["pid"], len(await noted(comfy, "freed"))) == (pid, 1)


async def test_a_command_that_fails_says_why(serve):
    comfy = await serve(**COMFY, command="sh -c 'echo No torch at {port}; exit 3'")
    for response in (await comfy.get("/"), await comfy.post("/prompt", json={})):
        assert response.status_code in (502, 503)
        assert "ended with status 3. No torch" in response.json()["error"]["message"]


async def test_a_program_that_is_down_holds_nobody_up(stack, serve, tmp_path):
    port = new_folder(tmp_path / "nobody").port("nobody")
    comfy = await serve(**COMFY, url=f"http://127.0.0.1:{port}")
    assert said(await stack.chat("a")) == "Hi."
    assert "Is it running?" in refusal(await comfy.get("/"))[1]
    assert (await comfy.post("/prompt", json={})).status_code == 503


async def test_a_program_is_no_model_but_is_loaded_and_kept_like_one(stack, serve, own):
    comfy = await serve(**COMFY, url=str(own.base_url), keep_alive="200ms")
    await until(lambda: noted(own, "freed"))
    assert "comfy" not in (await stack.http.get("/v1/models")).text
    assert refusal(await stack.chat("comfy")) == (
        400,
        '"comfy" is a program. Use it on its own port.',
    )
    await ok(comfy.post("/prompt", json={}))

    async def is_freed_again():
        return len(await noted(own, "freed")) == 2

    await until(is_freed_again)
    for keep_alive, state in ((-1, "loaded"), (0, "unloaded")):
        body = {"model": "comfy", "keep_alive": keep_alive, "stream": False}
        await ok(stack.http.post("/ollama/api/generate", json=body))
        assert await state_of(stack, "comfy") == state
