"""A model server that answers at once, in a process of its own: `python -m … PORT`."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

import uvloop
from aiohttp import web

from shunter.local.servers import listens

CHUNKS, DIMENSIONS = 20, 768
_HEAD = {"id": "a", "object": "chat.completion.chunk", "created": 1, "model": "m"}
_USAGE = {"prompt_tokens": 500, "completion_tokens": CHUNKS, "total_tokens": 500 + CHUNKS}


def _frame(text: str, finish_reason: str | None = None, **more: object) -> bytes:
    choice = {"index": 0, "delta": {"content": text}, "finish_reason": finish_reason}
    return f"data: {json.dumps(_HEAD | {'choices': [choice], **more})}\n\n".encode()


_STREAM = _frame("Hello ") * CHUNKS + _frame("", "stop", usage=_USAGE) + b"data: [DONE]\n\n"
_VECTOR = {"object": "embedding", "index": 0, "embedding": [n / 7e3 for n in range(DIMENSIONS)]}
_EMBEDDING = json.dumps({"object": "list", "model": "m", "data": [_VECTOR], "usage": _USAGE})


async def _answer(request: web.Request) -> web.Response:
    await request.read()
    if request.path.endswith("embeddings"):
        return web.Response(text=_EMBEDDING, content_type="application/json")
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
    (app := web.Application(client_max_size=2**24)).router.add_post("/{path:.*}", _answer)
    web.run_app(
        app, host="127.0.0.1", port=int(sys.argv[1]), print=None, loop=uvloop.new_event_loop()
    )
