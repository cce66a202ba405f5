"""The ways in which a system is hurt. Its supervisors restart what dies."""

import asyncio
import os
import random
import signal
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile

from redis.asyncio import Redis

from shunter.local import WORKERS

from .outside import Outside

TAKEOVER_SECONDS = 5
PAUSE_SECONDS = 4
KINDS = (
    *("kill a worker", "freeze a worker") * 2,
    *("kill NATS", "crash PostgreSQL", "flush Redis", "fail the model", "stall the model"),
)
# Those that hold the most work are hit the most.
_VICTIMS = (*WORKERS, "executor", "llm", "executor", "llm")


class Faults:
    def __init__(
        self,
        pids: Callable[[str], list[int]],
        redis_url: str,
        outside: Outside,
        seed: int,
        disk: Path | None,
    ) -> None:
        """`disk` is a small one that holds the data folder, and may be filled."""
        self._disk, self._kinds = disk, (*KINDS, *["fill the disk"] * bool(disk))
        self.done: Counter[str] = Counter()
        self.to_llm_workers: list[float] = []
        self.to_the_log: list[float] = []
        self._pids, self._redis_url, self._outside = pids, redis_url, outside
        self._dice = random.Random(seed)

    async def until(self, enough: asyncio.Event) -> None:
        """Deal whole decks, shuffled. A fault may still last when the next one comes."""
        async with asyncio.TaskGroup() as faults:
            while not enough.is_set():
                for kind in self._dice.sample(self._kinds, len(self._kinds)):
                    await asyncio.sleep(self._dice.uniform(0.5, 1.5) * PAUSE_SECONDS)
                    worker, luck = self._dice.choice(_VICTIMS), self._dice.random()
                    faults.create_task(self._inflict(kind, worker, luck))
                    self.done[kind] += 1

    async def _inflict(self, kind: str, worker: str, luck: float) -> None:
        victim = self._pids(worker)[round(luck)]
        if worker == "llm" and kind in ("kill a worker", "freeze a worker"):
            self.to_llm_workers.append(time.monotonic())
        if kind in ("kill NATS", "fill the disk"):
            self.to_the_log.append(time.monotonic())
        match kind:
            case "kill a worker":
                _signal(victim, signal.SIGKILL)
            case "freeze a worker":
                _signal(victim, signal.SIGSTOP)
                try:
                    await asyncio.sleep(TAKEOVER_SECONDS * (1 + luck))
                finally:
                    _signal(victim, signal.SIGCONT)
            case "kill NATS":
                _signal(self._dice.choice(self._pids("nats")), signal.SIGKILL)
            case "fill the disk" if self._disk:
                with TemporaryFile(dir=self._disk) as filler:
                    await asyncio.to_thread(_fill, filler.fileno())
                    await asyncio.sleep(2 + 4 * luck)
            case "crash PostgreSQL":  # It ends all its processes at once, with no checkpoint.
                _signal(self._pids("postgres")[0], signal.SIGQUIT)
            case "flush Redis":
                async with Redis.from_url(self._redis_url) as redis:
                    await redis.flushall()
            case _:
                self._outside.illness = "fails" if kind == "fail the model" else "stalls"
                await asyncio.sleep(1 + 2 * luck)
                self._outside.illness = None


def _fill(descriptor: int) -> None:
    for size in (2**24, 2**12):
        with suppress(OSError):
            while True:
                os.write(descriptor, bytes(size))


def _signal(pid: int, number: signal.Signals) -> None:
    with suppress(ProcessLookupError):  # It is between two lives.
        os.kill(pid, number)
