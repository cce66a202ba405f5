"""The connection to NATS, and retries during an outage."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, NoReturn, TypeVar

import structlog
from nats import errors
from nats.aio.client import Client
from nats.js.errors import APIError, NoStreamResponseError, ServiceUnavailableError

from shunter.base.cancellation import stopping
from shunter.base.errors import SetupError
from shunter.config.root import Config

from . import credentials

T = TypeVar("T")

REQUEST_TIMEOUT = 3.0
# "Wrong last sequence"; a cluster also answers with the second while an append is in flight.
CONFLICTS = {10071, 10164}
_WATCH_SECONDS = 0.5
_OUTAGES = (
    TimeoutError,
    errors.NoRespondersError,
    errors.OutboundBufferLimitError,
    NoStreamResponseError,
    ServiceUnavailableError,  # No leader, or storage is full.
)

logger = structlog.get_logger()


def options(config: Config, name: str) -> dict[str, Any]:
    """Arguments for `nats.connect`, which then waits for a server, but not for one that refuses."""
    if config.nats_url is None:
        raise SetupError("No NATS server is known. Start `shunter up`, or set nats_url.")
    was_connected = False

    async def note_loss() -> None:
        nonlocal was_connected
        was_connected = True

    async def log_error(error: Exception) -> None:
        if (refusal := credentials.nats_refusal(error)) and not was_connected:
            raise SetupError(refusal) from None
        logger.warning("nats.error", error=refusal or str(error) or type(error).__name__)

    return {
        "name": f"shunter-{name}",
        "error_cb": log_error,
        "disconnected_cb": note_loss,
        "max_reconnect_attempts": -1,
        "reconnect_time_wait": 0.5,
        "ping_interval": 10,
        **credentials.for_nats(config),
    }


async def watch(nc: Client) -> NoReturn:
    """Raises once the connection is lost for good, so that the process ends and starts anew.

    nats-py closes it when the server revokes the user, and FastStream stops reconnecting at the
    first refusal. Either would leave a replica that is alive and never works again.
    """
    if stopping():  # Since the start, in one of whose requests the cancel was lost.
        raise asyncio.CancelledError
    while not nc.is_closed and (nc.is_connected or not credentials.is_denial(nc.last_error)):  # noqa: ASYNC110
        await asyncio.sleep(_WATCH_SECONDS)
    cause = nc.last_error
    raise SetupError(credentials.nats_refusal(cause) or f"NATS closed the connection: {cause}.")


async def close(nc: Client) -> None:
    # During an outage nats-py writes what is pending to the lost socket, which then fails.
    with suppress(OSError, RuntimeError):
        await nc.close()


def is_outage(error: BaseException) -> bool:
    if isinstance(error, _OUTAGES):
        return True
    if not isinstance(error, APIError):
        return False
    # A consumer that can't be stored fails with a plain 500.
    return error.code == 503 or "no space left on device" in (error.description or "")


async def retry_on_outage(operation: Callable[[], Awaitable[T]]) -> T:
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
