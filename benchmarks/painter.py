"""A stand-in for ComfyUI, with its routes for jobs and memory: `python -m … PORT [JOURNAL]`.

A job's `seconds` is how long it takes, with `hold` it lasts until `POST /finish`, and with `call`
it posts a request in mid-job. The journal gets a line for each job and each change of its memory.
"""

import asyncio
import hashlib
import json
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import aiohttp
from aiohttp import web

COMMAND = f"{shlex.join([sys.executable, __file__])} {{port}}"


class Painter:
    def __init__(self, journal: Path | None) -> None:
        self._journal = journal
        self._jobs: list[asyncio.Task[None]] = []
        self._one_at_a_time = asyncio.Lock()
        self._finish = asyncio.Event()
        self._notes: list[dict[str, Any]] = []

    def _note(self, what: str, **more: object) -> None:
        self._notes.append(note := {"what": what, "time": time.monotonic(), **more})
        if self._journal:
            with self._journal.open("a") as file:
                file.write(f"{json.dumps(note)}\n")

    async def _run(self, job: dict[str, Any]) -> None:
        async with self._one_at_a_time:
            self._note("began", id=job.get("id"))
            await asyncio.sleep(job.get("seconds", 0))
            if job.get("hold"):
                await self._finish.wait()
                self._finish.clear()
            if "call" in job:
                async with aiohttp.request("POST", **job["call"]) as reply:
                    self._note("called", status=reply.status, body=await reply.json())
            self._note("ended", id=job.get("id"))

    async def handle(self, request: web.Request) -> web.StreamResponse:
        self._jobs = [job for job in self._jobs if not job.done()]
        match request.method, request.path.removeprefix("/api"):
            case "POST", "/prompt":
                self._jobs.append(asyncio.create_task(self._run(await request.json())))
            case "POST", "/paint":
                await self._run(await request.json())
            case "GET", "/prompt":
                return web.json_response({"exec_info": {"queue_remaining": len(self._jobs)}})
            case "POST", "/finish":
                self._finish.set()
            case "POST", "/interrupt":
                for job in self._jobs:
                    job.cancel()
            case "POST", "/free":
                self._note("freed", jobs=len(self._jobs))
            case "GET", "/system_stats":
                return web.json_response({"devices": [{"type": "cpu"}]})
            case "GET", "/notes":
                return web.json_response(self._notes)
            case "GET", "/ws":
                return await self._echo(request)
        seen = {"target": request.raw_path, "headers": dict(request.headers), "pid": os.getpid()}
        seen["cards"] = os.environ.get("CUDA_VISIBLE_DEVICES")
        if request.path == "/upload":
            seen["sha256"] = hashlib.sha256(await request.content.read()).hexdigest()
        return web.json_response(seen)

    async def _echo(self, request: web.Request) -> web.WebSocketResponse:
        socket = web.WebSocketResponse(max_msg_size=0, protocols=["paint"])
        await socket.prepare(request)
        async for message in socket:
            if message.data == "bye":
                await socket.close(code=4000)
            else:
                await socket.send_frame(
                    message.data.encode() if isinstance(message.data, str) else message.data,
                    message.type,
                )
        return socket


@contextmanager
def painter(port: int, journal: Path | None = None) -> Iterator[str]:
    """Gives its URL."""
    from shunter.local.servers import listens

    argv = [sys.executable, __file__, str(port), *([str(journal)] if journal else [])]
    with subprocess.Popen(argv) as process:
        try:
            while not listens(port):
                assert process.poll() is None
                time.sleep(0.02)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


if __name__ == "__main__":
    app = web.Application(handler_args={"auto_decompress": False})
    journal = Path(sys.argv[2]) if sys.argv[2:] else None
    app.router.add_route("*", "/{path:.*}", Painter(journal).handle)
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), print=None, shutdown_timeout=0)
