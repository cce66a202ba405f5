"""Ends a process whose event loop is stuck, so that whatever runs it starts it again."""

import asyncio
import faulthandler

from shunter.base.cancellation import stopping


async def exit_when_stuck(seconds: float) -> None:
    """faulthandler's thread needs no GIL, so it acts even during a regex. It logs the stacks."""
    try:
        while not stopping():
            faulthandler.dump_traceback_later(seconds, exit=True)
            await asyncio.sleep(seconds / 6)
    finally:
        faulthandler.cancel_dump_traceback_later()
