"""The client blocks, so it runs in threads: daemons, as none may hold up the exit."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import Future
from threading import Thread
from typing import TypeVar

from shunter.client import Client, ShunterError, StreamedEvent

T = TypeVar("T")


async def in_thread(call: Callable[[], T]) -> T:
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(future)


def follow(client: Client, task: str, tell: Callable[[StreamedEvent | ShunterError], bool]) -> None:
    """Tell of each event once, and of each outage, for as long as `tell` says to."""
    after = None
    while True:
        try:
            for streamed in client.events(task, after=after):
                if not tell(streamed):
                    break
                after = streamed.seq
            return
        except ShunterError as error:
            if not tell(error) or (error.status or 500) < 500:
                return
            time.sleep(1)
