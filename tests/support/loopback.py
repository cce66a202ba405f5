"""An HTTP server in the test's own event loop, which can be stopped and started on one port."""

import asyncio
import socket

import uvicorn
from starlette.applications import Starlette
from starlette.routing import Route

from shunter.base.cancellation import stop

from .waiting import until


async def halt(server, serving):
    """End a uvicorn server at once. Its own way would add 0.2 s to every test."""
    await until(lambda: server.started)
    for listener in server.servers:
        listener.close()
    for connection in list(server.server_state.connections):
        connection.transport.abort()
    await stop(serving, *server.server_state.tasks)


class Loopback:
    def __init__(self, folder, handle):
        self._port = folder.port(f"loopback-{id(self)}")
        self._app = Starlette(
            routes=[Route("/{path:path}", handle, methods=["GET", "POST", "DELETE"])]
        )
        self._serving = None
        self.url = f"http://127.0.0.1:{self._port}"

    async def start(self):
        listener = socket.create_server(("127.0.0.1", self._port))
        config = uvicorn.Config(self._app, lifespan="off", log_config=None)
        self._server = uvicorn.Server(config)
        self._serving = asyncio.create_task(self._server._serve([listener]))
        return self

    async def stop(self):
        if self._serving:
            await halt(self._server, self._serving)
            self._serving = None
