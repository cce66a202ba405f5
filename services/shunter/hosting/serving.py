"""The HTTP side of a process: health routes for a worker, and all routes for the gateway."""

import asyncio
import signal
import socket
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, nullcontext
from typing import Any

import structlog
import uvicorn

from shunter.base.cancellation import RETIRE, terminal_is_gone
from shunter.base.errors import SetupError

logger = structlog.get_logger()


class Server(uvicorn.Server):
    def capture_signals(self) -> Any:
        """Signals stop the work, and the server only after it."""
        return nullcontext()

    def take_no_more(self) -> None:
        """The requests that have begun go on."""
        for server in self.servers if self.started else ():
            server.close()
        for connection in list(self.server_state.connections):
            connection.shutdown()


def bind(host: str, port: int, *, shared: bool) -> socket.socket:
    """A `shared` port can be taken by this process's successor before it lets go."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server(
            (host, port), family=family, backlog=2048, reuse_port=shared
        )
    except OSError as error:
        raise SetupError(f"Can't listen on {host}:{port}: {error.strerror}.") from None
    logger.info("http.listening", host=host, port=listener.getsockname()[1])
    return listener


@asynccontextmanager
async def listening(
    app: Any, host: str, port: int, *, shared: bool = False
) -> AsyncIterator[Server]:
    listener = bind(host, port, shared=shared)
    server = Server(
        uvicorn.Config(
            app,
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            timeout_graceful_shutdown=1,
        )
    )
    serving = asyncio.create_task(server.serve([listener]))
    try:
        yield server
    finally:
        server.should_exit = True
        await serving


class Lifetime:
    """Runs a process's work until a signal ends it."""

    def __init__(self, may_reload: Callable[[], bool]) -> None:
        self.reloads = False
        """The process is to start again, with the new config."""
        self.stops = False
        """No successor takes its place."""
        self._may_reload = may_reload
        self._retiring = asyncio.Event()

    def reload(self) -> None:
        if not self.stops and self._may_reload():
            self.reloads = True
            self._retiring.set()

    async def run(
        self,
        work: Coroutine[Any, Any, None],
        drain: Callable[[], Coroutine[Any, Any, None]] | None = None,
    ) -> None:
        """It awaits `drain` before it cancels the work, unless it is told twice to stop."""
        working, loop = asyncio.create_task(work), asyncio.get_running_loop()

        def cancel_once() -> None:  # Later signals leave its clean-up alone.
            if not working.cancelling():
                working.cancel()

        def stop() -> None:
            if self.stops:
                cancel_once()
            self.stops, self.reloads = True, False
            self._retiring.set()

        async def retire() -> None:
            await self._retiring.wait()
            if drain:
                await drain()
            cancel_once()

        loop.add_signal_handler(signal.SIGINT, stop)
        loop.add_signal_handler(signal.SIGTERM, stop)
        loop.add_signal_handler(RETIRE, self._retiring.set)
        loop.add_signal_handler(
            signal.SIGHUP, lambda: (stop if terminal_is_gone() else self.reload)()
        )
        retiring = asyncio.create_task(retire())
        await asyncio.wait([working])
        retiring.cancel()
        if not working.cancelled():
            working.result()
