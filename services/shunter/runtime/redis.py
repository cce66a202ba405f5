"""How Shunter connects to Redis, which holds only what may vanish."""

from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff


def redis_client(url: str) -> Redis:
    # One retry, for a connection that a restart has left dead.
    client: Redis = Redis.from_url(url, socket_timeout=3, retry=Retry(NoBackoff(), 1))
    return client
