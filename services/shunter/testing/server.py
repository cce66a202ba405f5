"""A stream of chunks as an OpenAI-compatible server on loopback."""

import json
import socket
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from contextlib import aclosing, contextmanager

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from shunter.base.disconnects import Disconnected, unless_disconnected
from shunter_schemas import Json

from .model import ScriptedError

Stream = Callable[[Json], AsyncGenerator[Json, None]]


@contextmanager
def serve(stream: Stream, port: int) -> Iterator[str]:
    async def complete(request: Request) -> Response:
        """As a real server does, it stops working for a caller who hangs up."""
        try:
            return await unless_disconnected(request.receive, answer(await request.json()))
        except Disconnected:
            return Response(status_code=499)

    async def answer(body: Json) -> Response:
        chunks = stream(body)
        try:
            first = await anext(chunks, None)
        except ScriptedError as error:
            problem = {"error": {"message": str(error), "type": "scripted_error"}}
            return JSONResponse(problem, error.status_code, error.headers)
        if body.get("stream"):
            return StreamingResponse(_frames(first, chunks), media_type="text/event-stream")
        whole = _joined([*filter(None, [first]), *[chunk async for chunk in chunks]])
        return Response(json.dumps(whole), media_type="application/json")

    app = Starlette(routes=[Route("/v1/chat/completions", complete, methods=["POST"])])
    config = uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=1)
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", port), backlog=2048) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()


async def _frames(first: Json | None, rest: AsyncGenerator[Json, None]) -> AsyncIterator[str]:
    async with aclosing(rest):
        if first:
            yield f"data: {json.dumps(first)}\n\n"
        async for chunk in rest:
            yield f"data: {json.dumps(chunk)}\n\n"
    yield "data: [DONE]\n\n"


def _joined(chunks: list[Json]) -> Json:
    """The same reply for a caller that doesn't stream."""
    if not chunks:
        return {"object": "chat.completion", "choices": []}
    choices = [chunk["choices"][0] for chunk in chunks]
    message = {
        "role": "assistant",
        "content": "".join(choice["delta"].get("content", "") for choice in choices),
        "tool_calls": [c for choice in choices for c in choice["delta"].get("tool_calls", [])]
        or None,
    }
    choice = {"index": 0, "message": message, "finish_reason": choices[-1]["finish_reason"]}
    return chunks[-1] | {"object": "chat.completion", "choices": [choice]}
