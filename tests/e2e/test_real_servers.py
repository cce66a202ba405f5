"""A real Ollama and a real llama.cpp: the same replies as directly, estimates, and swaps."""

import asyncio
import json
import re
import shlex

import httpx
import ollama
import openai
import pytest

from benchmarks import conversation
from benchmarks.harness import http_model
from benchmarks.real_llama import (
    llama_argv,
    llama_binary,
    llama_router,
    llama_server,
    llama_weights,
    real_llama,
)
from benchmarks.real_ollama import EMBEDDER, SMALL, real_ollama
from shunter.config.root import Config
from shunter.llm.gpu.fit import fit_of
from shunter.local.folder import Folder
from tests.support.metadata import TODAYS_MODELS, gguf
from tests.support.system import TOKEN, System, descendants
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

ASK = [{"role": "user", "content": "Name a few bees."}]
SEEDED = {"seed": 7, "temperature": 1.2, "top_p": 0.9}
OWN = {"seed": 7, "num_predict": 10, "min_p": 0.05, "repeat_penalty": 1.3, "num_ctx": 1024}
OK = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
# Without the prompt's cache, llama.cpp computes the same logits each time.
LLAMA = {"model": "llama", "seed": 7, "max_tokens": 8, "min_p": 0.05, "cache_prompt": False}
CHANGING = re.compile(r"id|created(_at)?|.*_(duration|ms|second)|expires_at")


@pytest.fixture(scope="module")
def urls(tmp_path_factory):
    system = System(tmp_path_factory.mktemp("servers"))
    port = Folder(system.folder).port("listener")
    with real_ollama(SMALL, EMBEDDER) as ollama, llama_server() as llama:
        system.configure(
            f"[listeners.local]\nport = {port}\n[gpus.main]\nvram_gb = 2\n"
            f'[servers.box]\nkind = "ollama"\nurl = "{ollama}"\ngpu = "main"\ncontext = 1024\n'
            f'[models.llama]\nid = "openai/llama"\napi_base = "{llama}/v1"\nslots = 1\n'
        )
        try:
            system.up()
            yield {"ollama": ollama, "llama": llama, "shunter": f"http://127.0.0.1:{port}"}
        finally:
            system.close()


def reply(url, path, body):
    response = httpx.post(url + path, json=body, timeout=300, trust_env=False)
    lines = (
        response.text.splitlines()
        if "/json" not in response.headers["content-type"]
        else [response.text]
    )
    documents = (line.removeprefix("data: ") for line in lines if "{" in line)

    def lasting(fields):
        return {name: value for name, value in fields.items() if not CHANGING.fullmatch(name)}

    return response.status_code, [json.loads(each, object_hook=lasting) for each in documents]


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    ("server", "path", "body"),
    [
        ("ollama", "/api/chat", {"messages": ASK, "options": OWN}),
        ("ollama", "/api/chat", {"messages": ASK, "options": OWN, "format": OK}),
        ("ollama", "/api/chat", {"messages": ASK, "options": OWN, "think": True}),
        ("ollama", "/api/generate", {"prompt": "Bees are", "raw": True, "options": OWN}),
        ("ollama", "/api/embed", {"model": EMBEDDER.name, "input": ["a bee", "bee " * 2000]}),
        ("llama", "/v1/chat/completions", LLAMA | {"messages": ASK, "logprobs": True}),
        ("llama", "/v1/chat/completions", LLAMA | {"messages": ASK, "grammar": 'root ::= "buzz"'}),
        ("llama", "/v1/completions", LLAMA | {"prompt": "Bees are"}),
    ],
)
def test_the_reply_is_the_same_apart_from_ids_and_times(urls, server, path, body, stream):
    body = {"model": f"{SMALL.name}:latest", "stream": stream, **body}
    if body["model"] == EMBEDDER.name:
        body["model"] += ":latest"
    reply(urls[server], path, body)  # Ollama's next two find the same in its cache.
    direct = reply(urls[server], path, body)
    assert direct[0] == (400 if "think" in body else 200)
    assert reply(urls["shunter"], path, body) == direct


@pytest.mark.parametrize(
    ("path", "body", "said"),
    [
        ("/v1/chat/completions", {"messages": ASK}, "message"),
        ("/v1/completions", {"prompt": "Bees are"}, "text"),
    ],
)
def test_a_translation_for_ollama_gives_the_text_that_ollamas_own_does(urls, path, body, said):
    body = {"model": SMALL.name, "max_tokens": 10, **SEEDED, **body}
    (_, (direct,)), (_, (ours,)) = (reply(urls[name], path, body) for name in ("ollama", "shunter"))
    assert ours["choices"][0][said] == direct["choices"][0][said]
    assert ours["usage"] == direct["usage"]


def test_a_prompt_that_is_too_long_for_either_has_openais_code(urls):
    for model in (SMALL.name, "llama"):
        body = {"model": model, "messages": [{"role": "user", "content": "bee " * 9000}]}
        status, (answer,) = reply(urls["shunter"], "/v1/chat/completions", body)
        assert (status, answer["error"]["code"]) == (400, "context_length_exceeded")


def test_todays_models_are_estimated_from_what_a_real_ollama_tells(urls, tmp_path):
    async def estimate(name):
        table = {"id": f"ollama/{name}", "api_base": urls["ollama"], "gpu": "g", "context": 32768}
        config = Config(gpus={"g": {"vram_gb": 24}}, models={"m": table})
        return (await fit_of(config, "m", None, None)).kv_cache_gb

    with ollama.Client(urls["ollama"], trust_env=False) as client:
        for name, (info, cache_gb) in TODAYS_MODELS.items():
            (file := tmp_path / "model.gguf").write_bytes(gguf(info))
            client.create(name, files={file.name: client.create_blob(file)})
            assert asyncio.run(estimate(name)) == pytest.approx(cache_gb, abs=0.01), name


def test_llama_cpp_is_swapped_as_a_router_and_by_a_command(system):
    def running():
        servers = [p for p in descendants(system.supervisor) if p.name() == "llama-server"]
        listed = httpx.get(f"{router}/models", trust_env=False).json()["data"]
        return [m["id"] for m in listed if m["status"]["value"] != "unloaded"] + ["own"] * len(
            servers
        )

    with llama_router("one", "two", most=2) as router:
        command = shlex.join(
            map(str, [*llama_argv(), "--model", llama_weights(), "--port", "{port}"])
        )
        system.configure(
            f'[gpus.main]\nvram_gb = 1\n[servers.r]\nkind = "llama.cpp"\nurl = "{router}"\n'
            f'gpu = "main"\n[models.own]\ncommand = "{command}"\ngpu = "main"\nvram_gb = 0.6\n'
        )
        with openai.OpenAI(base_url=f"{system.up().status['url']}/v1", api_key=TOKEN) as client:
            for name in ("one", "two", "own", "one"):
                answer = client.chat.completions.create(model=name, messages=ASK, max_tokens=2)
                assert (answer.usage.completion_tokens, running()) == (2, [name])


def test_an_embedder_in_a_folder_cuts_a_long_text_as_ollama_does(urls, system):
    (system.folder / "minilm.gguf").symlink_to(llama_weights(EMBEDDER))
    system.env["PATH"] = f"{llama_binary().parent}:{system.env['PATH']}"
    system.configure('[servers.own]\nkind = "llama.cpp"\nmodels_dir = "."\n')
    texts, headers = ["a bee", "bee " * 2000], {"Authorization": f"Bearer {TOKEN}"}
    with (
        ollama.Client(f"{system.up().status['url']}/ollama", headers=headers) as ours,
        ollama.Client(urls["ollama"], trust_env=False) as direct,
    ):
        vectors = [client.embed(EMBEDDER.name, texts).embeddings for client in (ours, direct)]
        with pytest.raises(ollama.ResponseError, match="too long"):
            ours.embed(EMBEDDER.name, texts, truncate=False)
    for own, theirs in zip(*vectors, strict=True):
        assert sum(a * b for a, b in zip(own, theirs, strict=True)) > 0.99


def test_a_real_llama_cpp_evaluates_only_what_is_new_and_the_log_says_so(system):
    with real_llama((table := conversation.Table()).words) as llama:
        system.configure(conversation.SERVER + http_model(llama.url) + conversation.LLAMA)
        table.play(system.up().client, turns=3)

    def logged():
        rows = reversed(list(system.client.ai_log(status="success")))
        return [(row.cached_prompt_tokens, row.new_prompt_tokens) for row in rows] == llama.counts

    wait_for(logged)
    (cold, whole), *later = llama.counts
    assert (cold, len(later)) == (0, 2)
    assert all(cached >= whole and new < whole / 8 for cached, new in later)
