"""How Shunter connects to NATS, and how it waits for NATS to come back."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import structlog
from nats import errors
from nats.js.errors import APIError, NoStreamResponseError, ServiceUnavailableError

from .config import Config
from .errors import SetupError

T = TypeVar("T")

REQUEST_TIMEOUT = 3.0
# "Wrong last sequence"; a cluster also answers with the second while an append is in flight.
CONFLICTS = {10071, 10164}
_OUTAGES = (
    TimeoutError,
    errors.NoRespondersError,
    errors.OutboundBufferLimitError,
    NoStreamResponseError,
    ServiceUnavailableError,  # No leader, or storage is full.
)

logger = structlog.get_logger()


def options(config: Config, name: str) -> dict[str, Any]:
    """Arguments for `nats.connect` and for FastStream's broker."""
    if config.nats_url is None:
        raise SetupError("No NATS server is known. Start `shunter up`, or set nats_url.")

    async def log_error(error: Exception) -> None:
        logger.warning("nats.error", error=str(error) or type(error).__name__)

    return {
        "servers": [url.strip() for url in config.nats_url.split(",")],
        "name": f"shunter-{name}",
        "error_cb": log_error,
        "max_reconnect_attempts": -1,
        "reconnect_time_wait": 0.5,
        "ping_interval": 10,
    }


def is_outage(error: BaseException) -> bool:
    return isinstance(error, _OUTAGES) or (isinstance(error, APIError) and error.code == 503)


async def persist(operation: Callable[[], Awaitable[T]]) -> T:
    """Repeat a NATS operation until the server can serve it. Callers in a hurry set a timeout."""
    pause = 0.05
    while True:
        try:
            return await operation()
        except Exception as error:
            if not is_outage(error):
                raise
            logger.warning("nats.unavailable", error=str(error) or type(error).__name__)
        await asyncio.sleep(pause)
        pause = min(pause * 2, 1)
