"""A real llama.cpp keeps a conversation's cache over a swap, and replies as after a fresh read."""

import json
import os
import shlex
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import anthropic
import httpx
import ollama
import openai
import psutil
import pytest

from benchmarks.random_model import write_model
from benchmarks.real_llama import llama_binary, llama_server
from tests.support.saved_slots import ARGUMENTS, HISTORY, NEW, Chat, letters, servers
from tests.support.system import TOKEN, System
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

KINDS = ("full", "hybrid", "window")


def swap(system):
    Chat(system, "other", size=5).turn()


def saved(system):
    return sorted((system.folder / "slots").glob("*.slot"))


def command(system, name, file, *more):
    argv = [llama_binary(), "--model", system.folder / f"{file}.gguf", "--port", "{port}"]
    argv += ["--offline", "--ctx-size", "16384", *ARGUMENTS, *more]
    argv += ["--slot-save-path", system.folder / "slots"]
    table = f"command = {json.dumps(shlex.join(map(str, argv)))}\n"
    return f'[models.{name}]\n{table}gpu = "main"\nvram_gb = 0.6\nslots_dir = "slots"\n'


def started(system, more=""):
    for kind in KINDS:
        write_model(system.folder / f"{kind}.gguf", kind)
    one = ["--parallel", "1"]
    system.configure(
        f"takeover_seconds = 3\n[gpus.main]\nvram_gb = 1\n{more}\n"
        + command(system, "full", "full", *one)
        + command(system, "hybrid", "hybrid", *one)
        + command(system, "window", "window", *one)
        + command(system, "whole-window", "window", *one, "--swa-full")
        + command(system, "unified", "full", "--parallel", "3", "--kv-unified")
        + command(system, "parallel", "full", "--parallel", "3")
        + command(system, "other", "full", *one)
    )
    return system.up()


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    system = System(tmp_path_factory.mktemp("slots"))
    try:
        yield started(system, "[tuning]\nslot_idle_save = 600\n")
    finally:
        system.close()


@pytest.mark.parametrize("kind", ["full", "hybrid"])
def test_after_a_swap_only_the_new_turn_is_read_and_the_reply_is_the_same(shared, kind):
    chat, read = Chat(shared, kind), []
    for _ in range(4):
        read.append(chat.turn())
        swap(shared)
    # On an older build, the first miss shows that the model needs rewinding.
    assert read[0] > HISTORY
    assert max(read[1 if kind == "full" else 2 :]) < NEW, read
    assert chat.is_as_after_a_fresh_read()


@pytest.mark.parametrize("model", ["unified", "parallel"])
def test_conversations_in_several_slots_are_all_kept(shared, model):
    chats = [Chat(shared, model) for _ in range(4)]
    for chat in chats:
        chat.turn()
    assert max(chat.turn() for chat in chats) < NEW
    with ThreadPoolExecutor(3) as threads:
        for _ in range(3):  # Calls that begin together race for their slots.
            swap(shared)
            assert max(threads.map(Chat.turn, chats)) < NEW
    assert all(chat.is_as_after_a_fresh_read() for chat in chats)


def test_it_holds_in_every_protocol(shared):
    url, sizes = shared.status["url"], {}
    headers = {"Authorization": f"Bearer {TOKEN}"}
    with (
        ollama.Client(f"{url}/ollama", headers=headers) as as_ollama,
        anthropic.Anthropic(base_url=url, api_key=TOKEN) as as_anthropic,
        openai.OpenAI(base_url=f"{url}/v1", api_key=TOKEN) as as_openai,
    ):
        calls = {
            "ollama": lambda m: as_ollama.chat("full", m, options={"num_predict": 5}),
            "anthropic": lambda m: as_anthropic.messages.create(
                model="full", messages=m, max_tokens=5
            ),
            "responses": lambda m: as_openai.responses.create(
                model="full", input=m, max_output_tokens=16
            ),
        }
        for number, (name, call) in enumerate(calls.items()):
            chat = Chat(shared, "full", size=700 + 200 * number)
            call(chat.messages)
            swap(shared)
            later = [{"role": "assistant", "content": "ok"}, {"role": "user", "content": "on"}]
            call([*chat.messages, *later])
            sizes[name] = len(chat.messages[0]["content"])

    def restored():
        cached = [row.cached_prompt_tokens or 0 for row in shared.client.ai_log(status="success")]
        return all(any(0 < each - size < NEW for each in cached) for size in sizes.values())

    wait_for(restored)


def test_a_new_conversation_starts_from_its_clients_instructions_and_no_others(shared):
    instructions = letters(2500)
    first, second = (Chat(shared, "full", instructions, size=30) for _ in range(2))
    assert first.turn() > 2500
    swap(shared)
    assert second.turn() < NEW
    assert second.is_as_after_a_fresh_read()
    swap(shared)
    shared.json("client", "add", "guest")
    token = shared.json("key", "add", "visitor", "--client", "guest", "--role", "submit")["token"]
    assert Chat(shared, "full", instructions, token, size=30).turn() > 2500
    swap(shared)
    before = saved(shared)
    assert shared.shunter("client", "disable", "guest").returncode == 0
    assert shared.shunter("client", "remove", "guest", "--yes").returncode == 0
    wait_for(lambda: len(saved(shared)) == len(before) - 1)


@pytest.mark.parametrize("harm", ["flipped", "cut", "missing", "other weights"])
def test_a_file_that_is_broken_missing_or_foreign_only_costs_time(shared, harm):
    chat, before = Chat(shared, "full"), set(saved(shared))
    chat.turn()
    swap(shared)
    file = max(set(saved(shared)) - before, key=lambda path: path.stat().st_mtime)
    data = file.read_bytes()
    if harm == "flipped":
        file.write_bytes(data[: len(data) // 2] + bytes(1000) + data[len(data) // 2 + 1000 :])
    elif harm == "cut":
        file.write_bytes(data[:-10])
    elif harm == "missing":
        file.unlink()
    else:
        write_model(shared.folder / "new.gguf", "full", seed=2)
        (shared.folder / "new.gguf").rename(shared.folder / "full.gguf")
    assert chat.turn() > HISTORY
    assert chat.is_as_after_a_fresh_read()


def test_a_deleted_call_leaves_no_file_and_a_call_without_text_makes_none(shared):
    swap(shared)
    chat, before = Chat(shared, "full"), saved(shared)
    chat.turn()
    swap(shared)
    assert len(saved(shared)) == len(before) + 1
    call = chat.response.headers["x-shunter-call"]
    wait_for(lambda: shared.shunter("task", "delete", call).returncode == 0)
    wait_for(lambda: saved(shared) == before)

    key = shared.json("key", "add", "private", "--role", "submit", "--no-log-call-text")
    chats = [Chat(shared, "unified", token=key["token"]) for _ in range(2)]
    assert min(chat.turn() for chat in chats) > HISTORY
    assert max(chat.turn() for chat in chats) < NEW  # The server's own cache still serves them.
    swap(shared)
    assert saved(shared) == before


def test_a_preempted_calls_prompt_is_not_read_again(shared):
    background = Chat(shared, "full")
    Chat(shared, "full", size=5).turn()
    (server,) = servers(shared)
    port = server.cmdline()[server.cmdline().index("--port") + 1]

    def is_writing():
        (slot,) = httpx.get(f"http://127.0.0.1:{port}/slots", trust_env=False).json()
        return slot["is_processing"] and slot["next_token"][0]["n_decoded"] > 0

    with ThreadPoolExecutor(1) as thread:
        read = thread.submit(background.turn, {"X-Shunter-Priority": "background"}, max_tokens=1200)
        wait_for(is_writing)
        swap(shared)
        assert not read.done()
        assert read.result() < NEW


def test_a_lease_and_an_unload_keep_the_cache(shared):
    chat = Chat(shared, "full")
    chat.turn()
    assert shared.shunter("gpu", "run", "--gb", "0.9", "--foreground", "true").returncode == 0
    assert not servers(shared)
    assert chat.turn() < NEW
    headers = {"Authorization": f"Bearer {TOKEN}"}
    with ollama.Client(f"{shared.status['url']}/ollama", headers=headers) as client:
        client.generate("full", keep_alive=0)
    assert not servers(shared)
    assert chat.turn() < NEW


def test_a_sliding_window_is_restored_where_that_is_right_and_doctor_explains_the_rest(shared):
    """Some builds need --swa-full for a restore. With it, a newer one would reply wrongly."""
    advice, kept = {"window": "Upgrade llama.cpp", "whole-window": "without --swa-full"}, []
    for model, words in advice.items():
        chat, read = Chat(shared, model, size=2 * HISTORY), []
        for _ in range(5):
            read.append(chat.turn())
            swap(shared)
        assert chat.is_as_after_a_fresh_read()
        problems = [each for each in shared.client.gpus()[0].problems if f'"{model}"' in each]
        if read[-1] < HISTORY:
            kept.append(model)
            assert not problems
        else:
            assert words in problems[0]
            assert words in shared.shunter("doctor").stdout
    assert kept


def test_the_cache_outlasts_the_server_and_shunter(system):
    chat = Chat(started(system, "[tuning]\nslot_idle_save = 0.5\n"), "full")
    chat.turn()
    wait_for(lambda: list((system.folder / "slots").glob("*.json")))
    servers(system)[0].kill()
    assert chat.turn() < NEW
    chat.messages[-1]["content"] = letters(1000)
    chat.turn()
    system.supervisor.terminate()
    system.supervisor.wait(60)
    assert not servers(system)
    chat.url = system.up().status["url"]
    assert chat.turn() < NEW


def kill(system, victim, stopped_server):
    time.sleep(0.2)  # Most likely the request has been sent by then. The test holds either way.
    if victim == "server":
        stopped_server.kill()
    else:
        psutil.Process(system.pid("llm")).kill()
        with suppress(psutil.NoSuchProcess):
            stopped_server.resume()


@pytest.mark.parametrize("victim", ["server", "worker"])
def test_a_kill_during_a_save_harms_no_call(shared, victim):
    chat, other = Chat(shared, "full"), Chat(shared, "other", size=5)
    chat.turn()
    (server,) = servers(shared)
    server.suspend()
    with ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(other.turn)
        wait_for(lambda: any(m.state == "unloading" for m in shared.client.gpus()[0].models))
        kill(shared, victim, server)
        assert waiting.result()
    chat.turn()
    assert chat.is_as_after_a_fresh_read()


@pytest.mark.parametrize("victim", ["server", "worker"])
def test_a_kill_during_a_restore_harms_no_call(shared, victim):
    swap(shared)
    chat, before = Chat(shared, "full"), set(saved(shared))
    chat.turn()
    swap(shared)
    (file,) = set(saved(shared)) - before
    aside = file.rename(shared.folder / "aside")
    os.mkfifo(file)
    with ThreadPoolExecutor(1) as thread:
        read = thread.submit(chat.turn)
        with file.open("wb") as pipe:  # The worker checks the file just before its restore.
            (server,) = servers(shared)
            server.suspend()
            pipe.write(aside.replace(file).read_bytes())
        kill(shared, victim, server)
        assert read.result() < NEW
    assert chat.is_as_after_a_fresh_read()


def test_a_router_keeps_its_caches_and_a_wrong_folder_is_named(system):
    for folder in ("models", "slots", "elsewhere"):
        (system.folder / folder).mkdir()
    for name in ("full", "other"):
        write_model(system.folder / "models" / f"{name}.gguf", "full")
    argv = [llama_binary(), "--offline", "--host", "127.0.0.1", "--parallel", "1", *ARGUMENTS]
    argv += ["--slot-save-path", system.folder / "slots", "--no-models-autoload"]
    with llama_server("--models-dir", system.folder / "models", argv=argv) as url:
        system.configure(
            f'[gpus.main]\nvram_gb = 1\n[servers.r]\nkind = "llama.cpp"\nurl = "{url}"\n'
            'gpu = "main"\nslots_dir = "slots"\n[models.full]\n'
            '[models.other]\nslots_dir = "elsewhere"\n'
        )
        chat = Chat(system.up(), "full")
        chat.turn()
        swap(system)
        assert chat.turn() < NEW
        (problem,) = system.client.gpus()[0].problems
        assert "--slot-save-path" in problem
