"""Lets callers who ask for the same thing at once share one read, and none gets a stale one."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")


class _Reads(Generic[T]):
    value: T

    def __init__(self) -> None:
        self.lock = asyncio.Lock()
        self.begun = self.answered = 0


class Coalescer(Generic[T]):
    """A caller only ever gets the result of a read that began after it had asked."""

    def __init__(self) -> None:
        self._reads: WeakValueDictionary[Hashable, _Reads[T]] = WeakValueDictionary()

    async def get(self, key: Hashable, read: Callable[[], Awaitable[T]]) -> T:
        reads = self._reads.get(key) or self._reads.setdefault(key, _Reads())
        earlier = reads.begun
        async with reads.lock:
            if reads.answered <= earlier:
                reads.begun += 1
                reads.value = await read()
                reads.answered = reads.begun
            return reads.value
