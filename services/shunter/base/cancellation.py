"""Stopping asyncio tasks for certain.

Before Python 3.12 `wait_for`, which our libraries use, can swallow a cancellation.
"""

import asyncio
import signal
from typing import Any


async def stop(*tasks: asyncio.Task[Any]) -> None:
    """Cancel the tasks, and wait until they have ended."""
    while running := [task for task in tasks if not task.done()]:
        for task in running:
            task.cancel()
        await asyncio.wait(running, timeout=2)


def stopping() -> bool:
    """Whether the current task has been cancelled, even if the exception was lost."""
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0


def cancel_on_signals(task: asyncio.Task[Any]) -> None:
    """Have the first signal to stop cancel the task. Later ones leave its clean-up alone."""

    def cancel_once() -> None:
        if not task.cancelling():
            task.cancel()

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            task.get_loop().add_signal_handler(number, cancel_once)
