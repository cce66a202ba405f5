"""A model server that answers at once, in a process of its own: `python -m … PORT`."""

import asyncio
import json
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

import uvloop
from aiohttp import web

from shunter.local.servers import listens

CHUNKS, DIMENSIONS = 20, 768
NEVER_ENDING = "Go on for ever."
"""The prompt of a call that keeps its slot, with a token every few seconds."""
_HEAD = {"id": "a", "object": "chat.completion.chunk", "created": 1, "model": "m"}
_USAGE = {"prompt_tokens": 500, "completion_tokens": CHUNKS, "total_tokens": 500 + CHUNKS}


def _frame(text: str, finish_reason: str | None = None, **more: object) -> bytes:
    choice = {"index": 0, "delta": {"content": text}, "finish_reason": finish_reason}
    return f"data: {json.dumps(_HEAD | {'choices': [choice], **more})}\n\n".encode()


_STREAM = _frame("Hello ") * CHUNKS + _frame("", "stop", usage=_USAGE) + b"data: [DONE]\n\n"
_CHOICE = {"index": 0, "message": {"content": "Hello " * CHUNKS}, "finish_reason": "stop"}
_WHOLE = _HEAD | {"object": "chat.completion", "choices": [_CHOICE], "usage": _USAGE}
_VECTOR = json.dumps([n / 7e3 for n in range(DIMENSIONS)])


@cache
def _embeddings(count: int) -> str:
    items = (
        f'{{"object": "embedding", "index": {n}, "embedding": {_VECTOR}}}' for n in range(count)
    )
    usage = json.dumps({"prompt_tokens": 500 * count, "total_tokens": 500 * count})
    return f'{{"object": "list", "model": "m", "data": [{", ".join(items)}], "usage": {usage}}}'


_OLLAMAS_HEAD = {"model": "m:latest", "created_at": "2030-01-01T00:00:00Z"}
_OLLAMAS_END = {"done": True, "done_reason": "stop", "prompt_eval_count": 500, "eval_count": CHUNKS}
_OLLAMAS_MODEL = {"name": "m:latest", "model": "m:latest", "digest": "1", "size": 2**30}
_OLLAMAS_ANSWERS = {
    "tags": {"models": [_OLLAMAS_MODEL]},
    "ps": {"models": [_OLLAMAS_MODEL | {"size_vram": 2**30, "context_length": 4096}]},
    "show": {"capabilities": ["completion"], "model_info": {}},
    "generate": _OLLAMAS_HEAD | {"done": True, "done_reason": "load"},
    "version": {"version": "0.33.0"},
}


def _line(text: str, **more: object) -> bytes:
    message = {"message": {"role": "assistant", "content": text}, "done": False}
    return f"{json.dumps(_OLLAMAS_HEAD | message | more)}\n".encode()


_OLLAMAS_STREAM = _line("Hello ") * CHUNKS + _line("", **_OLLAMAS_END)


async def _as_ollama(request: web.Request) -> web.Response:
    await request.read()
    if answer := _OLLAMAS_ANSWERS.get(request.match_info["path"]):
        return web.json_response(answer)
    return web.Response(body=_OLLAMAS_STREAM, content_type="application/x-ndjson")


async def _answer(request: web.Request) -> web.StreamResponse:
    if NEVER_ENDING.encode() in await request.read():
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        with suppress(ConnectionError):
            while True:
                await response.write(_frame("Hello "))
                await asyncio.sleep(5)
        return response
    if request.path.endswith("embeddings"):
        texts = (await request.json())["input"]
        reply = _embeddings(1 if isinstance(texts, str) else len(texts))
        return web.Response(text=reply, content_type="application/json")
    if b'"stream":' not in await request.read():
        return web.json_response(_WHOLE)
    return web.Response(body=_STREAM, content_type="text/event-stream")


@contextmanager
def instant_server(port: int) -> Iterator[str]:
    """Gives its `api_base`."""
    with subprocess.Popen([sys.executable, "-m", __name__, str(port)]) as process:
        try:
            while process.poll() is None and not listens(port):
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.terminate()


if __name__ == "__main__":
    app = web.Application(client_max_size=2**24)
    app.router.add_route("*", "/api/{path}", _as_ollama)
    app.router.add_post("/{path:.*}", _answer)
    web.run_app(
        app,
        shutdown_timeout=0.1,
        host="127.0.0.1",
        port=int(sys.argv[1]),
        print=None,
        loop=uvloop.new_event_loop(),
    )
