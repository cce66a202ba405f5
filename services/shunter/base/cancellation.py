"""Stopping asyncio tasks for certain.

Before Python 3.12 `wait_for`, which our libraries use, can swallow a cancellation.
"""

import asyncio
import os
import signal
from typing import Any

RETIRE = signal.SIGUSR1
"""Has a process take no new work, and stop once its callers have their replies."""
_HAD_TERMINAL = os.isatty(2)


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


def terminal_is_gone() -> bool:
    """Tells the SIGHUP of a terminal that was closed from one that asks for a reload."""
    return _HAD_TERMINAL and not os.isatty(2)
