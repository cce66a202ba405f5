"""Ends a command that takes too much memory or disk, or starts too many processes.

Only root may make a cgroup on every system, and a limit on address space breaks Node and Java.
"""

import asyncio
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from shunter.config.coding import CommandLimits

_GB = 1024**3
_LOOK_SECONDS = 0.1


class OverLimit(Exception):
    """The message names the limit."""


class Watchdog:
    def __init__(self, limits: CommandLimits, folder: Path, in_memory: Sequence[str]) -> None:
        self.passed: str | None = None
        self._limits = limits
        self._folder = folder
        self._in_memory = in_memory
        self._size = self._free = self._grown = 0

    async def begin(self) -> None:
        self._size = await asyncio.to_thread(_size_of, self._folder)
        self._free = shutil.disk_usage(self._folder).free

    async def watch(self, pid: int) -> None:
        with suppress(psutil.NoSuchProcess):
            top = psutil.Process(pid)
            while (passed := await asyncio.to_thread(self._look, top)) is None:  # noqa: ASYNC110
                await asyncio.sleep(_LOOK_SECONDS)
            self.passed = passed
            for process in [*top.children(recursive=True), top]:
                with suppress(psutil.Error):
                    process.kill()

    def _look(self, top: psutil.Process) -> str | None:
        limits, processes = self._limits, top.children(recursive=True)
        if len(processes) > limits.processes:
            return f"{limits.processes} processes (coding.commands.processes)"
        # Pages that processes share count once in PSS, which is slow to read.
        if all(_memory(processes, kind) > limits.memory_gb * _GB for kind in ("rss", "pss")):
            return f"{limits.memory_gb:g} GB of memory (coding.commands.memory_gb)"
        if self._written(processes) > limits.disk_gb * _GB:
            return f"{limits.disk_gb:g} GB of disk (coding.commands.disk_gb)"
        return None

    def _written(self, processes: list[psutil.Process]) -> int:
        """The folder is measured only when its whole disk has filled by a tenth of the limit."""
        free = shutil.disk_usage(self._folder).free
        if self._free - free > self._limits.disk_gb * _GB / 10:
            self._free, self._grown = free, _size_of(self._folder) - self._size
        self._free, total = max(self._free, free), self._grown
        # Until the sandbox has a child of its own, it may still have this machine's folders.
        for path in self._in_memory if len(processes) > 1 else ():
            with suppress(OSError):
                total += shutil.disk_usage(f"/proc/{processes[1].pid}/root{path}").used
        return total


def _memory(processes: list[psutil.Process], kind: str) -> int:
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            about = process.memory_info() if kind == "rss" else process.memory_full_info()
            total += getattr(about, kind, about.rss)
    return total


def _size_of(folder: Path) -> int:
    total = 0
    for place, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                total += os.lstat(f"{place}/{name}").st_blocks * 512
    return total
