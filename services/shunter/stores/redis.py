"""The connection to Redis, which holds only data that may vanish."""

from typing import Any

import structlog
from redis import exceptions
from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from shunter.bus import credentials

logger = structlog.get_logger()


class _Redis(Redis):
    async def execute_command(self, *arguments: Any, **options: Any) -> Any:
        """Callers take any error for an outage, so a wrong password would go unnoticed."""
        try:
            return await super().execute_command(*arguments, **options)  # type: ignore[no-untyped-call]
        except exceptions.ConnectionError as error:
            if refusal := credentials.refusal("Redis", "redis_url", error):
                logger.warning("redis.unavailable", error=refusal)
            raise


def redis_client(url: str) -> Redis:
    # One retry, for a connection that a restart has left dead.
    client: Redis = _Redis.from_url(url, socket_timeout=3, retry=Retry(NoBackoff(), 1))
    return client
