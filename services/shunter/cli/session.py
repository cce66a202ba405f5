"""Connects a command to a system, and turns signals into a clean stop."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

import typer

from shunter.base.errors import SetupError

from .output import say

if TYPE_CHECKING:
    from shunter.client import Client
    from shunter.local.system import Terminal


def interrupt_on_signals() -> None:
    """Treat SIGTERM and SIGHUP like Ctrl-C, so that every `finally` runs."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, signal.default_int_handler)


def attended() -> bool:
    """Whether somebody is there to answer."""
    return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()


def terminal() -> "Terminal":
    from shunter.local.system import Terminal

    return Terminal(say, partial(typer.confirm, err=True) if attended() else None)


@contextmanager
def client(
    *, read_only: bool = False, start: bool = True, create: bool = False, alone: bool = True
) -> Iterator["Client"]:
    from shunter.client import ShunterError
    from shunter.local.access import connect

    interrupt_on_signals()
    try:
        options = {"read_only": read_only, "start": start, "create": create, "alone": alone}
        with connect(terminal(), **options) as connected:
            yield connected
    except ShunterError as error:
        raise SetupError(str(error)) from None
