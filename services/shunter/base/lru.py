"""A bounded cache of values that are read asynchronously."""

from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

T = TypeVar("T")


class LruCache(Generic[T]):
    def __init__(self, size: int) -> None:
        self._size = size
        self._values: OrderedDict[Hashable, T] = OrderedDict()

    async def get(self, key: Hashable, read: Callable[[], Awaitable[T]]) -> T:
        self._values[key] = value = self._values.pop(key) if key in self._values else await read()
        if len(self._values) > self._size:
            self._values.popitem(last=False)
        return value
