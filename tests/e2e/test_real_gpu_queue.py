"""The GPU queue in real processes, in front of a real Ollama. The CPU stands in for the GPU."""

import json
import math
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import httpx
import ollama
import openai
import pytest

from benchmarks.real_ollama import EMBEDDER, MEDIUM, SMALL, real_ollama
from tests.support.system import TOKEN, System
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

STORY = [{"role": "user", "content": "Write a long story about bees."}]


@pytest.fixture(scope="module")
def server():
    with real_ollama(SMALL, MEDIUM, EMBEDDER, OLLAMA_FLASH_ATTENTION="1") as url:
        yield url


@pytest.fixture(scope="module")
def up(server, tmp_path_factory):
    def entry(name, model, context, gpu="main"):
        head = f'[models.{name}]\nid = "ollama_chat/{model.name}"\napi_base = "{server}"\n'
        return f'{head}gpu = "{gpu}"\ncontext = {context}\n'

    system = System(tmp_path_factory.mktemp("gpu"))
    system.configure(
        "takeover_seconds = 5\n[gpus.main]\nvram_gb = 0.6\n"
        + entry("short", SMALL, 512)
        + entry("long", SMALL, 2048)
        + entry("other", MEDIUM, 2048)
        + entry("huge", MEDIUM, 8192)
        + "allow_spill = false\n"
        + entry("embed", EMBEDDER, 512, gpu="cpu")
        + '[tiers]\nlocal_fast = "short"\nlocal_standard = "long"\n'
    )
    try:
        system.up()
        system.openai = openai.OpenAI(base_url=f"{system.status['url']}/v1", api_key=TOKEN)
        yield system
    finally:
        system.close()


def loaded(server):
    return {m["name"]: m for m in httpx.get(f"{server}/api/ps", trust_env=False).json()["models"]}


def models(up):
    return {model.name: model for model in up.client.gpus()[0].models}


def ask(up, model, messages=STORY, max_tokens=4, **options):
    return up.openai.chat.completions.create(
        model=model, messages=messages, max_tokens=max_tokens, temperature=0, **options
    )


def test_prompts_of_any_size_for_one_model_take_one_load(up, server):
    for words in (50, 700, 100):
        assert (
            ask(up, "auto", [{"role": "user", "content": "bee " * words}]).usage.prompt_tokens
            > words
        )
    (resident,) = loaded(server).values()
    assert (models(up)["long"].loads, resident["context_length"]) == (1, 2048)
    assert models(up)["long"].vram_gb == pytest.approx(resident["size"] / 1024**3, abs=0.001)


def test_of_two_models_that_do_not_fit_together_one_is_unloaded_first(up, server):
    for name, model in (("other", MEDIUM), ("short", SMALL)):
        assert ask(up, name).choices[0].finish_reason == "length"
        assert set(loaded(server)) - {"minilm:latest"} == {f"{model.name}:latest"}


def test_gpu_fit_agrees_with_the_server_and_with_the_queue(up, server):
    ask(up, "other")
    fit = up.json("gpu", "fit", "other")
    reported = models(up)["other"].vram_gb
    assert 0.9 * reported < fit["weights_gb"] + fit["kv_cache_gb"] < 1.1 * reported

    done = up.shunter("gpu", "fit", "huge")
    assert (done.returncode, "it does not fit." in done.stdout) == (1, True)
    with pytest.raises(openai.BadRequestError, match=f"context to {fit['largest_context']}"):
        ask(up, "huge")
    assert 'Model "huge" took' in up.shunter("gpu", "status").stdout


def test_a_schema_and_embeddings_through_both_clients(up):
    schema = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
    llama = ollama.Client(
        f"{up.status['url']}/ollama", headers={"Authorization": f"Bearer {TOKEN}"}
    )
    reply = llama.chat(SMALL.name, STORY, format=schema, options={"temperature": 0})
    assert type(json.loads(reply.message.content)["ok"]) is bool

    bee, honey, tax = llama.embed("minilm", ["a bee", "a honeybee", "income tax"]).embeddings
    assert math.dist(bee, honey) < math.dist(bee, tax)
    again = up.openai.embeddings.create(model="embed", input="a bee").data[0].embedding
    assert again == pytest.approx(bee, abs=1e-4)
    with pytest.raises(ollama.ResponseError, match="context length"):
        llama.embed("minilm", "bee " * 2000, truncate=False)


def test_after_kill_9_of_the_owner_another_replica_finishes_every_call(up):
    up.spawn("worker", "llm")
    with ThreadPoolExecutor(4) as pool:
        replies = [pool.submit(ask, up, "short", max_tokens=60) for _ in range(4)]
        gpu = wait_for(lambda: (gpu := up.client.gpus()[0]).running and gpu.queue and gpu)
        os.kill(int(gpu.owner.rpartition(":")[2]), signal.SIGKILL)
        assert [reply.result().usage.completion_tokens for reply in replies] == [60] * 4
    assert up.client.gpus()[0].owner != gpu.owner
