"""Connects a command to a system, and turns signals into a clean stop."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer

from shunter.runtime.errors import SetupError

from .output import say

if TYPE_CHECKING:
    from shunter.client import Client
    from shunter.local.system import Terminal


def interrupt_on_signals() -> None:
    """Treat SIGTERM and SIGHUP like Ctrl-C, so that every `finally` runs."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, signal.default_int_handler)


def terminal() -> "Terminal":
    from shunter.local.system import Terminal

    attended = sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()
    return Terminal(say, (lambda question: typer.confirm(question, err=True)) if attended else None)


@contextmanager
def client(*, read_only: bool = False, start: bool = True) -> Iterator["Client"]:
    from shunter.client import ShunterError
    from shunter.local.access import connect

    interrupt_on_signals()
    try:
        with connect(terminal(), read_only=read_only, start=start) as connected:
            yield connected
    except ShunterError as error:
        raise SetupError(str(error)) from None
