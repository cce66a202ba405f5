"""A bounded cache of values that are read asynchronously."""

from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

from cachetools import LRUCache

T = TypeVar("T")


class ReadThroughCache(Generic[T]):
    def __init__(self, size: int) -> None:
        self._values = LRUCache[Hashable, T](size)

    async def get(self, key: Hashable, read: Callable[[], Awaitable[T]]) -> T:
        if key not in self._values:
            self._values[key] = await read()
        return self._values[key]
