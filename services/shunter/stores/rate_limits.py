"""Requests a minute, counted in Redis for all replicas together."""

import uuid

from .redis import redis_client

# A sliding window, on the server's clock. Gives 0, or the milliseconds until there is room.
_TAKE = """
local limit, window = tonumber(ARGV[1]), tonumber(ARGV[2])
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now - window)
if redis.call('ZCARD', KEYS[1]) >= limit then
  return redis.call('ZRANGE', KEYS[1], 0, 0, 'WITHSCORES')[2] + window - now
end
redis.call('ZADD', KEYS[1], now, ARGV[3])
redis.call('PEXPIRE', KEYS[1], window)
return 0
"""


class RateLimits:
    def __init__(self, url: str, window: float) -> None:
        self._window = window
        self._redis = redis_client(url)
        self._take = self._redis.register_script(_TAKE)

    async def close(self) -> None:
        await self._redis.aclose()

    async def take(self, name: str, per_minute: int) -> float:
        """Count one request; or give the seconds until there is room. Raises RedisError."""
        arguments = [per_minute, round(self._window * 1000), uuid.uuid4().hex]
        return int(await self._take([f"shunter:requests:{name}"], map(str, arguments))) / 1000
