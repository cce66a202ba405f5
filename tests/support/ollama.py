"""Ollama's API over a scripted model: for a GPU and for faults that a test machine hasn't got.

It loads, reloads and evicts as Ollama 0.33 does, and an unload returns early.
tests/e2e/test_real_gpu_queue.py runs the same queue against the real server.
"""

import asyncio
import hashlib
import json
from collections import Counter
from contextlib import aclosing, contextmanager

import pytest
from starlette.responses import JSONResponse, Response, StreamingResponse

from shunter.testing import Gate, ScriptedModel
from shunter.testing.model import ScriptedError

from .loopback import Loopback
from .servers import new_folder
from .waiting import until

GB = 1024**3
LOAD_OPTIONS = ("num_batch", "num_gpu", "main_gpu", "use_mmap", "num_thread")
QWEN_30B = {
    "general.architecture": "qwen3moe",
    "qwen3moe.block_count": 48,
    "qwen3moe.context_length": 262144,
    "qwen3moe.embedding_length": 2048,
    "qwen3moe.attention.head_count": 32,
    "qwen3moe.attention.head_count_kv": 4,
    "qwen3moe.attention.key_length": 128,
    "qwen3moe.attention.value_length": 128,
}


class Ollama(Loopback):
    def __init__(self, folder):
        super().__init__(folder, self._handle)
        self.model = ScriptedModel()
        self.weights = {"a:latest": 14 * GB, "b:latest": 14 * GB, "small:latest": 2 * GB}
        self.actual = {}
        """What a model takes once it is loaded, where that is not its weights alone."""
        self.remote = set()
        """The models that it passes on to Ollama's cloud."""
        self.free = None
        """Set to have loads fail that need more memory than this, beside what is loaded."""
        self.card = None
        """Set to a card's size to have it evict: for a model that needs over 80% of what is free,
        and to keep three at most."""
        self.context = 4096
        self.parameters = {}
        """Of each model's Modelfile."""
        self.families = {}
        self.load_seconds = 0
        self.loaded = {}
        self.moves = []
        self.requests = []
        self.active = self.most_active = 0
        self.load_gate = self.unload_gate = self.embed_gate = _open_gate()
        self._unloads, self._runners, self._users = [], {}, Counter()
        self._scheduling = asyncio.Lock()

    def config(self, name, **options):
        return {"id": f"ollama_chat/{name}", "api_base": self.url, "gpu": "main", **options}

    async def _handle(self, request):
        route = request.path_params["path"].removeprefix("api/")
        if route.startswith("v1/"):
            self.requests.append({"route": route, **await request.json()})
            return JSONResponse({"choices": [{"message": {"content": "From its own /v1."}}]})
        if route == "version":
            return JSONResponse({"version": "0.33.0"})
        if request.method == "GET":
            return JSONResponse({"models": self._ps() if route == "ps" else self._tags()})
        body = await request.json()
        name = body["model"] if ":" in body["model"] else f"{body['model']}:latest"
        if route == "pull":
            self.weights[name] = GB
            lines = '{"status": "pulling manifest"}\n{"status": "success"}\n'
            return Response(lines, media_type="application/x-ndjson")
        if name not in self.weights:
            return JSONResponse({"error": f"model '{name}' not found"}, 404)
        embeds = "embed" in name
        if route == "delete":
            del self.weights[name]
            return Response()
        if route == "show":
            abilities = ["embedding"] if embeds else ["completion", "tools"]
            abilities += [each for each in ("vision", "thinking") if each in name]
            family = self.families.get(name, "qwen3moe")
            info = json.loads(json.dumps(QWEN_30B).replace("qwen3moe", family))
            lines = (f"{key:30} {value}" for key, value in self.parameters.get(name, {}).items())
            shown = {"model_info": info, "capabilities": abilities, "parameters": "\n".join(lines)}
            shown["modelfile"] = f"FROM /blobs/sha256-{self._file(name)}\n"
            return JSONResponse(shown | self._remote(name))
        asks = body.get("messages") or body.get("prompt") or body.get("input")
        if body.get("keep_alive") == 0 and not asks:
            self._unloads.append(asyncio.create_task(self._unload(name)))
            return JSONResponse({"model": name, "response": "", "done": True})
        if embeds != route.startswith("embed"):
            return JSONResponse({"error": f'"{name}" does not support {route}'}, 400)
        needed = sum(self.weights[each] for each in {name, *self.loaded})
        if self.free is not None and needed > self.free:
            self.moves.append("out of memory")
            return JSONResponse({"error": "cudaMalloc failed: out of memory"}, 500)
        await self._load(name, body)
        if not asks:
            done = {"done": True, "done_reason": "load"}
            return JSONResponse({"model": name, "response": "", "embeddings": [], **done})
        self.requests.append(body)
        return await (self._embed(name, body) if embeds else self._chat(name, body))

    @property
    def loads(self):
        return sum(move.startswith("load ") for move in self.moves)

    def _file(self, name):
        """A name has new weights when their size changes."""
        return hashlib.sha256(f"{name} {self.weights[name]}".encode()).hexdigest()

    def _digest(self, name):
        manifest = f"{self._file(name)} {self.parameters.get(name)}"
        return hashlib.sha256(manifest.encode()).hexdigest()

    def _size(self, name):
        return (
            self.actual.get(name) or self._runners.get(name, {}).get("size") or self.weights[name]
        )

    def _ps(self):
        return [
            {"name": name, "model": name, "context_length": context}
            | {"size": self._size(name), "size_vram": self._size(name)}
            | {"digest": self._runners.get(name, {}).get("digest") or self._digest(name)}
            for name, context in self.loaded.items()
        ]

    def _tags(self):
        return [
            {"name": name, "model": name, "size": size, "digest": self._digest(name)}
            | self._remote(name)
            for name, size in self.weights.items()
        ]

    def _remote(self, name):
        return {"remote_host": "https://ollama.com:443"} if name in self.remote else {}

    async def _load(self, name, body):
        options = self.parameters.get(name, {}) | (body.get("options") or {})
        options = {key: value for key, value in options.items() if (key, value) != ("num_gpu", -1)}
        context = options.get("num_ctx", self.context)
        launch = [self._file(name), body.get("shift", True), *map(options.get, LOAD_OPTIONS)]

        def is_loaded():
            return self.loaded.get(name) == context and self._runners[name]["launch"] == launch

        self._runners.setdefault(name, {"launch": launch})
        if is_loaded():
            return
        async with self._scheduling:
            if is_loaded():
                return
            await until(lambda: not self._users[name])
            self.loaded.pop(name, None)
            while self._must_evict_for(name):
                victim = min(self.loaded, key=lambda each: (self._users[each] > 0, each))
                await until(lambda victim=victim: not self._users[victim])
                del self.loaded[victim]
                self.moves.append(f"evict {victim.removesuffix(':latest')}")
            self.moves.append(f"load {name.removesuffix(':latest')}")
            await asyncio.sleep(self.load_seconds)
            await until(lambda: self.load_gate.is_open)
            size, digest = self.weights[name], self._digest(name)
            self._runners[name] = {"launch": launch, "size": size, "digest": digest}
            self.loaded[name] = context

    def _must_evict_for(self, name):
        if not (self.card and self.loaded):
            return False
        free = self.card - sum(map(self._size, self.loaded))
        return len(self.loaded) >= 3 or self.weights[name] > 0.8 * free

    async def _unload(self, name):
        self.moves.append(f"unload {name.removesuffix(':latest')} with {self.active} running")
        await asyncio.sleep(0.05)
        await until(lambda: self.unload_gate.is_open)
        self.loaded.pop(name, None)
        self.moves.append("gone")

    @contextmanager
    def _running(self, name):
        self.active += 1
        self._users[name] += 1
        self.most_active = max(self.most_active, self.active)
        try:
            yield
        finally:
            self.active -= 1
            self._users[name] -= 1

    async def _embed(self, name, body):
        with self._running(name):
            await until(lambda: self.embed_gate.is_open)
        if "prompt" in body:
            return JSONResponse({"embedding": [len(body["prompt"]), 0.125]})
        texts = [body["input"]] if isinstance(body["input"], str) else body["input"]
        vectors = [[len(text), 0.125] for text in texts]
        return JSONResponse({"model": body["model"], "embeddings": vectors, "prompt_eval_count": 7})

    async def _chat(self, name, body):
        properties = (
            body["format"].get("properties", {}) if type(body.get("format")) is dict else {}
        )
        names = {"kind": "triage", "goals": "decompose", "steps": "plan"}
        schema = next((own for key, own in names.items() if key in properties), None)
        messages = body.get("messages") or [{"role": "user", "content": body["prompt"]}]
        chunks = self.model.stream(
            body | {"messages": messages, "response_format": {"json_schema": {"name": schema}}}
        )
        try:
            first = await anext(chunks)
        except ScriptedError as error:
            return JSONResponse({"error": str(error)}, error.status_code)

        async def lines():
            with self._running(name):
                async with aclosing(chunks):
                    yield _line(body["model"], first)
                    async for chunk in chunks:
                        yield _line(body["model"], chunk)

        if body.get("stream") is not False:
            return StreamingResponse(lines(), media_type="application/x-ndjson")
        every = [json.loads(line) async for line in lines()]
        text = "".join(line["response"] for line in every)
        calls = [call for line in every for call in line["message"].get("tool_calls", ())]
        message = {"role": "assistant", "content": text, "tool_calls": calls or None}
        return JSONResponse(every[-1] | {"message": message, "response": text})


def _line(model, chunk):
    (choice,) = chunk["choices"]
    line = {"model": model, "message": {"role": "assistant", "content": ""}, "done": False}
    line["message"]["content"] = line["response"] = choice["delta"].get("content", "")
    for call in choice["delta"].get("tool_calls", ()):
        function = call["function"] | {"arguments": json.loads(call["function"]["arguments"])}
        line["message"]["tool_calls"] = [{"function": function}]
    if usage := chunk.get("usage"):
        line |= {"done": True, "done_reason": choice["finish_reason"].replace("tool_calls", "stop")}
        line |= {"prompt_eval_count": usage["prompt_tokens"], "eval_count": 3, "eval_duration": 123}
    return json.dumps(line) + "\n"


def _open_gate():
    (gate := Gate()).open()
    return gate


@pytest.fixture
async def ollama(tmp_path):
    server = await Ollama(new_folder(tmp_path / "ollama")).start()
    yield server
    await server.stop()
