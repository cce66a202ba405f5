"""Waiting on a condition, never on time. The limits only keep a failure from hanging."""

import asyncio
import inspect
import itertools
import time
from contextlib import suppress


async def until(condition, limit=30):
    """The condition's first true value."""
    deadline = time.monotonic() + limit
    while True:
        value = condition()
        if value := await value if inspect.isawaitable(value) else value:
            return value
        assert time.monotonic() < deadline, f"never came true: {inspect.getsource(condition)}"
        await asyncio.sleep(0.02)


def wait_for(condition, limit=60):
    """The same, outside an event loop."""
    deadline = time.monotonic() + limit
    while not (value := condition()):
        assert time.monotonic() < deadline, f"never came true: {inspect.getsource(condition)}"
        time.sleep(0.05)
    return value


def losing_a_cancel(operation):
    """The operation, with a cancel that comes with its first answer, and `wait_for` swallows."""
    calls = itertools.count()

    async def run(*arguments, **options):
        result = await operation(*arguments, **options)
        if next(calls) == 0:
            asyncio.current_task().cancel()
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(0)
        return result

    return run
