"""Starts programs, restarts those that die, and leaves none behind."""

import ctypes
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, Self

import httpx2

from shunter.base.cancellation import RETIRE
from shunter.base.errors import SetupError

from . import forking

_POLL = 0.05
_STABLE_SECONDS = 10
_LONGEST_PAUSE = 5
_STOP_SECONDS = 15
_LARGEST_LOG = 20 * 1024 * 1024
_ROOM_TO_RESTART = 16 * 1024 * 1024
_PR_SET_PDEATHSIG, _PR_SET_NAME = 1, 15
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None


@dataclass(frozen=True)
class Program:
    name: str
    argv: Sequence[str | Path]
    is_ready: Callable[[], bool]
    env: Mapping[str, str] = field(default_factory=lambda: {"PATH": os.defpath})
    stop_signal: signal.Signals = signal.SIGTERM
    options: Mapping[str, Any] = field(default_factory=dict)
    """Further arguments for Popen."""
    grace: float = 0
    """Seconds that a clean stop may take, beyond the usual."""
    in_fork: Callable[[], None] | None = None
    """Does the same as `python -P -m shunter …`, with what this process has imported."""
    needs_restart: re.Pattern[bytes] | None = None
    """A line of its output which says that it lives on, but will never work again."""


def die_with_parent(by: signal.Signals) -> None:
    """To be run in a child, before its program."""
    if _prctl:
        _prctl(_PR_SET_PDEATHSIG, int(by))


def _as_fork(program: Program, main: Callable[[], None]) -> None:
    """A fork has its parent's command line, so `top` and `ps` get a name to tell it by."""
    die_with_parent(program.stop_signal)
    if _prctl:
        _prctl(_PR_SET_NAME, f"shunter-{program.name}".encode())
    main()


def answers(url: str) -> bool:
    try:
        return httpx2.get(url, timeout=2, trust_env=False, verify=False).is_success
    except httpx2.HTTPError:
        return False


class Child:
    """A program's current process, with its output in a file."""

    def __init__(self, program: Program, logs: Path) -> None:
        self.program = program
        self.log = logs / f"{program.name}.log"
        self.pause = 0.0
        self.start()

    def start(self) -> None:
        if self.log.exists() and self.log.stat().st_size > _LARGEST_LOG:
            self.log.replace(self.log.with_suffix(".log.1"))
        with self.log.open("ab") as output:
            self._log_start = self._log_read = output.tell()
            self.process = self._spawn(output)
        self.started = time.monotonic()
        self.died: float | None = None

    def _spawn(self, output: BinaryIO) -> "subprocess.Popen[bytes] | forking.Fork":
        program = self.program
        if program.in_fork and forking.is_safe():
            arguments = [*map(str, program.argv[program.argv.index("shunter") + 1 :])]
            main = partial(_as_fork, program, program.in_fork)
            return forking.Fork(arguments, program.env, output.fileno(), main)
        return subprocess.Popen(
            program.argv,
            env=program.env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,  # A terminal's Ctrl-C must not stop things out of order.
            preexec_fn=partial(die_with_parent, program.stop_signal),
            **program.options,
        )

    def wait_until_ready(self, timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        while self.process.poll() is None:
            if self.program.is_ready():
                return True
            if time.monotonic() > deadline:
                return False
            time.sleep(_POLL)
        raise SetupError(f"{self.program.name} stopped as it started. {self.last_words()}")

    def last_words(self) -> str:
        lines = self.log.read_bytes()[self._log_start :].decode(errors="replace").splitlines()
        return f"From {self.log}:\n" + "\n".join(lines[-5:])

    def is_broken(self) -> bool:
        """A restart mends nothing until the disk has room again."""
        sign = self.program.needs_restart
        if sign is None or shutil.disk_usage(self.log.parent).free < _ROOM_TO_RESTART:
            return False
        with self.log.open("rb") as output:
            output.seek(self._log_read)
            lines, end, _ = output.read().rpartition(b"\n")
        self._log_read += len(lines + end)
        return bool(sign.search(lines))

    def ask_to_stop(self) -> None:
        self.process.send_signal(self.program.stop_signal)
        self.process.send_signal(signal.SIGCONT)

    def finish(self) -> None:
        """Wait for the process, then end whatever is left of its group."""
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(self.program.grace + _STOP_SECONDS)
        if self.died is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            self.died = time.monotonic()


def _stop(children: list[Child]) -> None:
    """An interrupt meanwhile is passed on, so that they don't wait for their callers."""
    while any(child.died is None for child in children):
        with suppress(KeyboardInterrupt):
            for child in children:
                child.ask_to_stop()
            for child in children:
                child.finish()


class Supervisor:
    """Programs are started in stages, and stopped in the reverse order."""

    def __init__(self, logs: Path, say: Callable[[str], None]) -> None:
        self._logs = logs
        self._say = say
        self._stages: list[list[Child]] = []
        self._retiring: list[Child] = []
        self._stopping = threading.Event()
        self._stopped = threading.Event()
        self._restarting = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        with self._restarting:
            # The retiring ones end before the first stage, which has the servers that they use.
            for stage in reversed([*self._stages[:1], self._retiring, *self._stages[1:]]):
                _stop(stage)
        self._stopped.set()

    @property
    def children(self) -> list[Child]:
        return [child for stage in self._stages for child in stage]

    def start(self, programs: Sequence[Program]) -> list[Child]:
        self._stages.append(stage := [])
        for program in programs:
            stage.append(Child(program, self._logs))
        return stage

    def replace(
        self, stages: Sequence[Sequence[Program]], wait: Callable[[list[Child]], None]
    ) -> None:
        """Start these, and then retire the programs of the same names.

        If `wait` raises for a stage, the new ones are stopped, and the old ones go on.
        """
        new: dict[str, Child] = {}
        try:
            for stage in stages:
                new |= (started := {program.name: Child(program, self._logs) for program in stage})
                wait(list(started.values()))
        except BaseException:
            _stop(list(new.values()))
            raise
        with self._restarting:
            for old in (child for child in self.children if child.program.name in new):
                old.process.send_signal(RETIRE)
                self._retiring.append(old)
            self._stages = [[new.get(c.program.name, c) for c in stage] for stage in self._stages]

    def keep_alive(self, on_restart: Callable[[], None]) -> None:
        """From now on, restart any program that dies."""
        threading.Thread(target=self._watch, args=(on_restart,), daemon=True).start()

    def _watch(self, on_restart: Callable[[], None]) -> None:
        unannounced = False
        while not self._stopping.wait(_POLL * 2):
            with self._restarting:
                for child in self.children:
                    with suppress(OSError):  # As on a full disk. The next round tries again.
                        unannounced |= not self._stopping.is_set() and self._revive(child)
                if unannounced:
                    with suppress(OSError):
                        on_restart()
                        unannounced = False
                for child in [each for each in self._retiring if each.process.poll() is not None]:
                    child.finish()
                    self._retiring.remove(child)
        # To Linux, a child's parent is the thread that started it: ending now would signal them.
        self._stopped.wait()

    def _revive(self, child: Child) -> bool:
        if child.died is None and child.is_broken():
            child.ask_to_stop()
            child.finish()
            self._say(f"{child.program.name} could not write to its disk; restarting it.")
        if child.died is None and child.process.poll() is not None:
            child.finish()
            soon = time.monotonic() - child.started < _STABLE_SECONDS
            child.pause = min(child.pause * 2 or 0.25, _LONGEST_PAUSE) if soon else 0
            name, code = child.program.name, child.process.returncode
            self._say(f"{name} ended with status {code}; restarting it. Its log is {child.log}.")
        if child.died is not None and time.monotonic() >= child.died + child.pause:
            try:
                child.start()
                return True
            except OSError as error:
                child.died, child.pause = time.monotonic(), _LONGEST_PAUSE
                self._say(f"Can't restart {child.program.name}: {error}.")
        return False
