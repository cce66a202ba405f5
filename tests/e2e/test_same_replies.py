"""Generated calls to a real Ollama and a real llama.cpp, directly and through Shunter.

Each case is a few calls from a seed. They run once in each way, on a server with nothing loaded,
and must get the same statuses, texts, endings and token counts.
"""

import json
import random

import httpx
import pytest

from benchmarks.real_llama import llama_argv, llama_router
from benchmarks.real_ollama import EMBEDDER, SMALL, real_ollama
from shunter.local.folder import Folder
from tests.support.system import System
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

SERVERS_CONTEXT = 512
WORDS = ["the", "bee", "flies", "to", "a", "red", "flower", "and", "takes", "its", "food", "home"]
OK = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
OLLAMAS_ROUTES = ["/api/chat", "/api/generate", "/v1/chat/completions", "/v1/completions"]
OLLAMAS_ROUTES += ["/v1/responses", "/v1/messages", "/api/embed", "/v1/embeddings"]
LLAMAS_ROUTES = ["/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/messages"]


@pytest.fixture(scope="module")
def urls(tmp_path_factory):
    system = System(tmp_path_factory.mktemp("same"))
    port = Folder(system.folder).port("listener")
    with (
        real_ollama(SMALL, EMBEDDER, OLLAMA_CONTEXT_LENGTH=str(SERVERS_CONTEXT)) as ollama,
        llama_router("llama", most=1, argv=llama_argv(context=SERVERS_CONTEXT)) as llama,
    ):
        system.configure(
            f"[listeners.local]\nport = {port}\nmanage = true\n[gpus.main]\nvram_gb = 4\n"
            f'[servers.box]\nkind = "ollama"\nurl = "{ollama}"\ngpu = "main"\n'
            f'[servers.router]\nkind = "llama.cpp"\nurl = "{llama}"\ngpu = "main"\n'
        )
        try:
            system.up("--without", "triage", "--without", "planner", "--without", "coding")
            yield {"ollama": ollama, "llama": llama, "shunter": f"http://127.0.0.1:{port}"}, system
        finally:
            system.close()


def request(method, url, **body):
    return httpx.request(method, url, json=body or None, timeout=300, trust_env=False)


def text(chance, words):
    return " ".join(chance.choices(WORDS, k=words))


def maybe(chance, **choices):
    """About half of the fields, each with one of its values."""
    return {
        name: chance.choice(values) for name, values in choices.items() if chance.random() < 0.5
    }


def chat(chance, part):
    """Of one turn, a few, or more than the context holds. `part` is the type of a text part."""
    messages = []
    for _ in range(chance.choice([0, 0, 2, 40])):
        messages.append({"role": "user", "content": text(chance, 12)})
        messages.append({"role": "assistant", "content": text(chance, 6)})
    last = text(chance, chance.choice([5, 5, 100, 700]))
    if part and chance.random() < 0.3:
        last = [{"type": part, "text": each} for each in (last, text(chance, 4))]
    return [*messages, {"role": "user", "content": last}]


def body_for(chance, route, sampler):
    """`sampler` makes the reply repeatable, in the way that the route and the server allow."""
    limit, system = chance.choice([1, 6, 20]), maybe(chance, system=["Be brief."])
    usual = maybe(chance, top_p=[0.5, 0.9]) | sampler
    first = [{"role": "system", "content": each} for each in system.values()]
    match route:
        case "/api/chat" | "/api/generate":
            options = maybe(chance, top_k=[5], repeat_penalty=[1.4], stop=[["."]]) | usual
            body = maybe(chance, format=["", OK], truncate=[True, False], keep_alive=[0, "1m"])
            body["options"] = options | {"num_predict": limit}
            if route == "/api/chat":
                return body | {"messages": first + chat(chance, None)}
            return body | system | {"prompt": chat(chance, None)[-1]["content"]}
        case "/v1/chat/completions":
            body = maybe(chance, stop=["."], presence_penalty=[0.5], logprobs=[False, False, True])
            body |= {"stream_options": {"include_usage": True}, "max_tokens": limit}
            return body | usual | {"messages": first + chat(chance, "text")}
        case "/v1/completions":
            body = {"stream_options": {"include_usage": True}, "max_tokens": limit}
            return body | usual | {"prompt": chat(chance, None)[-1]["content"]}
        case "/v1/responses":
            body = {"instructions": system["system"]} if system else {}
            items = [message | {"type": "message"} for message in chat(chance, "input_text")]
            return body | usual | {"input": items, "max_output_tokens": limit}
        case "/v1/messages":
            return system | usual | {"messages": chat(chance, "text"), "max_tokens": limit}
    texts = [text(chance, chance.choice([3, 900])) for _ in range(chance.choice([1, 3]))]
    return {"input": texts} | (maybe(chance, truncate=[False]) if "api" in route else {})


def outcome(response):
    """What a program acts on, in any protocol."""
    if not response.is_success:
        return {"status": response.status_code}
    whole = "/json" in response.headers["content-type"]
    lines = [response.text] if whole else response.text.splitlines()
    found = {"status": 200, "text": ""}
    for document in (json.loads(line.removeprefix("data: ")) for line in lines if "{" in line):
        read(document, found)
    return found


def read(document, found):
    match document:
        case {"type": "response.failed" | "error"} | {"error": str() | dict()}:
            found.clear()
            found["status"] = 400
        case {"type": "response.completed" | "response.incomplete", "response": response}:
            read(response, found)
        case {"object": "response", "output": output, "usage": usage}:
            found["text"] = "".join(part["text"] for item in output for part in item["content"])
            found["tokens"] = usage["input_tokens"], usage["output_tokens"]
        case {"type": "content_block_delta", "delta": delta}:
            found["text"] += delta["text"]
        case {"type": "message_delta", "delta": delta, "usage": usage}:
            found |= {"ending": delta["stop_reason"], "written": usage["output_tokens"]}
        case {"type": "message", "content": blocks, "usage": usage}:
            found["text"] = "".join(block["text"] for block in blocks or ())
            read_tokens = usage["input_tokens"] + usage.get("cache_read_input_tokens", 0)
            found |= {
                "ending": document["stop_reason"],
                "tokens": (read_tokens, usage["output_tokens"]),
            }
        case {"choices": choices}:
            for choice in choices:
                said = (
                    choice.get("delta") or choice.get("message") or {"content": choice.get("text")}
                )
                found["text"] += said.get("content") or ""
                found["ending"] = choice["finish_reason"] or found.get("ending")
            if usage := document.get("usage"):
                found["tokens"] = usage["prompt_tokens"], usage["completion_tokens"]
        case {"done": _}:
            found["text"] += document.get("message", {}).get("content") or document.get(
                "response", ""
            )
            found["ending"] = document.get("done_reason")
            found["tokens"] = document.get("prompt_eval_count"), document.get("eval_count")
        case {"embeddings": vectors}:
            found |= {"vectors": vectors, "tokens": document["prompt_eval_count"]}
        case {"data": rows, "usage": usage}:
            found |= {
                "vectors": [row["embedding"] for row in rows],
                "tokens": usage["prompt_tokens"],
            }


def both_ways(urls, server, calls):
    (addresses, system), outcomes = urls, []
    for url in (addresses[server], addresses["shunter"]):
        unload_all(urls)
        wait_for(lambda: not system.client.gpus()[0].used_gb)
        outcomes.append([outcome(request("POST", url + route, **body)) for route, body in calls])
    return outcomes


def unload_all(urls):
    ollama, llama = urls[0]["ollama"], urls[0]["llama"]
    for model in request("GET", f"{ollama}/api/ps").json()["models"]:
        request("POST", f"{ollama}/api/generate", model=model["name"], keep_alive=0)
    request("POST", f"{llama}/models/unload", model="llama")
    wait_for(lambda: not request("GET", f"{ollama}/api/ps").json()["models"])


@pytest.mark.parametrize("seed", range(24))
def test_ollama_replies_the_same(urls, seed):
    chance, name = random.Random(seed), f"case-{seed}"
    routes = [OLLAMAS_ROUTES[seed % len(OLLAMAS_ROUTES)]]
    embeds = "embed" in routes[0]
    routes += chance.choices(OLLAMAS_ROUTES[-2:] if embeds else OLLAMAS_ROUTES[:-2], k=2)
    modelfile = {"from": (EMBEDDER if embeds else SMALL).name}
    modelfile["parameters"] = maybe(chance, num_ctx=[256, 1024], num_batch=[64])
    if not embeds:
        modelfile["parameters"] |= maybe(chance, temperature=[0, 0.6], top_p=[0.3]) | {
            "seed": seed + 1
        }
        modelfile |= maybe(chance, system=["You keep bees."])
    created = request(
        "POST", f"{urls[0]['shunter']}/api/create", model=name, stream=False, **modelfile
    )
    assert created.json() == {"status": "success"}
    calls = [
        (route, body_for(chance, route, maybe(chance, temperature=[0, 1.3])) | {"model": name})
        for route in routes
    ]
    for _, body in calls:
        body["stream"] = not embeds and chance.random() < 0.5
    if calls[-1][0].startswith("/api/"):  # A load that it causes would serve later calls too.
        calls[-1][1].setdefault("options", {}).update(maybe(chance, num_ctx=[2048], num_batch=[32]))
    direct, ours = both_ways(urls, "ollama", calls)
    assert ours == direct, calls


@pytest.mark.parametrize("seed", range(8))
def test_llama_cpp_replies_the_same(urls, seed):
    chance, calls = random.Random(seed), []
    for route in [LLAMAS_ROUTES[seed % len(LLAMAS_ROUTES)], *chance.choices(LLAMAS_ROUTES, k=2)]:
        sampler = {"seed": 7} if "completions" in route else {"temperature": 0}
        body = body_for(chance, route, sampler)
        calls.append((route, body | {"model": "llama", "stream": chance.random() < 0.5}))
    direct, ours = both_ways(urls, "llama", calls)
    assert ours == direct, calls
