"""Connects a command to a system: a remote one, the one running here, or one started for it."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime

from shunter.base.errors import SetupError
from shunter.base.locks import locked
from shunter.client import Client

from .folder import Folder, Running
from .system import AlreadyRunning, Terminal, system

_NOT_NEEDED_TO_READ = ("triage", "planner", "coding")


def not_running(folder: Folder) -> SetupError:
    return SetupError(f"No system is running in {folder.path}. Start one with `shunter up`.")


def wait_until_started(folder: Folder) -> Running | None:
    """The running system, once it has started; None if there is none."""
    while folder.supervised():
        if (running := folder.running()) and running.ready:
            return running
        time.sleep(0.1)
    return None


def request_reload() -> None:
    """Returns once the running system has the config file as it is now."""
    if os.environ.get("SHUNTER_URL"):
        raise SetupError("This is for a local system. Elsewhere, send each worker SIGHUP.")
    folder = Folder()
    if (running := wait_until_started(folder)) is None or running.supervisor is None:
        raise not_running(folder)
    with locked(folder.path / "reload.lock"):
        while (running := folder.running()) and running.next_config:  # That has an older file.
            time.sleep(0.1)
        if running and running.supervisor:
            os.kill(running.supervisor, signal.SIGHUP)
            while (now := folder.running()) and now.reloads == running.reloads:
                time.sleep(0.1)
            running = now
    if running is None:
        raise not_running(folder)
    if running.reload_error:
        raise SetupError(f"{running.reload_error}\nThe system goes on with the config that it had.")


@contextmanager
def connect(
    terminal: Terminal,
    *,
    read_only: bool = False,
    start: bool = True,
    create: bool = False,
    alone: bool = True,
) -> Iterator[Client]:
    """A client. A system that had to be started for it is stopped after the block.

    Such a system runs the block's own tasks `alone`, and neither older ones nor schedules.
    A `read_only` system runs no task. One is started in a new data folder only with `create`.
    """
    acting_for = os.environ.get("SHUNTER_CLIENT") or None
    if url := os.environ.get("SHUNTER_URL"):
        token = os.environ.get("SHUNTER_TOKEN") or os.environ.get("SHUNTER_ADMIN_TOKEN")
        if not token or not url.startswith(("http://", "https://")):
            raise SetupError("For a remote system, set SHUNTER_URL=http://… and SHUNTER_TOKEN.")
        with Client(url, token.strip(), client=acting_for, patience=10) as client:
            yield client
        return
    folder = Folder()
    if (read_only and not (folder.exists or create)) or not (start or folder.supervised()):
        raise not_running(folder)
    folder.create()
    with _joined_or_started(folder, terminal, read_only, alone and not read_only) as running:
        if running.status.url is None:
            raise SetupError("This system has no gateway. Set SHUNTER_URL and SHUNTER_TOKEN.")
        patience = 5 if read_only else 30
        with Client(
            running.status.url,
            running.defaults["admin_token"],
            client=acting_for,
            patience=patience,
        ) as client:
            yield client


@contextmanager
def _joined_or_started(
    folder: Folder, terminal: Terminal, read_only: bool, only_new: bool
) -> Iterator[Running]:
    # Every guest of a system shares this lock. Whoever started it takes it alone before stopping.
    guests = folder.path / "guests.lock"
    while True:
        with locked(guests, shared=True):
            if (running := wait_until_started(folder)) and (read_only or not running.read_only):
                yield running
                return
        with ExitStack() as alone, ExitStack() as started:
            running = None
            with suppress(AlreadyRunning):
                without = _NOT_NEEDED_TO_READ if read_only else ()
                since = datetime.now(UTC) if only_new else None
                running = started.enter_context(
                    system(
                        folder,
                        terminal,
                        without=without,
                        read_only=read_only,
                        since=since,
                        forks=True,
                    )
                ).running
            if running:
                try:
                    yield running
                finally:
                    if not alone.enter_context(locked(guests, wait=False)):
                        terminal.say("Waiting for other commands that use this system.")
                        alone.enter_context(locked(guests))
                return
        time.sleep(0.2)
