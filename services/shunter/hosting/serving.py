"""The HTTP side of a process: health routes for a worker, and all routes for the gateway."""

import asyncio
import socket
from collections.abc import Callable, Coroutine
from contextlib import nullcontext
from typing import Any

import structlog
import uvicorn

from shunter.base.cancellation import cancel_on_signals
from shunter.base.errors import SetupError

logger = structlog.get_logger()


class _Server(uvicorn.Server):
    def capture_signals(self) -> Any:
        """Signals stop the work, and the server only after it."""
        return nullcontext()


async def serve(
    app: Any, host: str, port: int, work: Callable[[], Coroutine[Any, Any, None]]
) -> None:
    """Serve `app` for as long as `work` runs, which is until SIGINT or SIGTERM."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise SetupError(f"Can't listen on {host}:{port}: {error.strerror}.") from None
    logger.info("http.listening", host=host, port=listener.getsockname()[1])
    server = _Server(
        uvicorn.Config(
            app, lifespan="off", log_config=None, access_log=False, timeout_graceful_shutdown=1
        )
    )
    serving = asyncio.create_task(server.serve([listener]))
    working = asyncio.create_task(work())
    cancel_on_signals(working)
    await asyncio.wait([working])
    server.should_exit = True
    await serving
    if not working.cancelled():
        working.result()
