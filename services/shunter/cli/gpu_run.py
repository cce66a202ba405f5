"""`shunter gpu run`: a command that waits its turn on a GPU."""

import os
import signal
import socket
import subprocess
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from shunter.base.errors import SetupError
from shunter.client import Client, ShunterError
from shunter.local.supervisor import die_with_parent
from shunter_schemas import GpuLeaseView, GpuView, NewGpuLease

from .output import say

STOPPED = 75
"""The exit status after a stop for foreground work: EX_TEMPFAIL."""
CANCELLED = 128 + signal.SIGTERM
"""The status after an operator's cancel, on which a script must not start the command again."""

_ASK_SECONDS = 0.25
_RENEW_SECONDS = 0.5
_STOPS = {
    "stopping": ("Foreground work needs the GPU", 30),
    "cancelled": ("An operator has ended the lease", 10),
}
"""For each state that stops the command: the reason, and the seconds until it is killed."""


def run_with_lease(client: Client, gpu: str | None, lease: NewGpuLease, argv: list[str]) -> int:
    """The command's exit status, as a shell would give it."""
    gpu, id = gpu or _best_gpu(client, lease.gb), uuid.uuid4().hex
    renew, told = partial(client.hold_gpu, gpu, id, lease), None
    try:
        while (view := renew()).state == "waiting":
            if view.wait and view.wait.reason != told:
                say(told := view.wait.reason)
            time.sleep(_ASK_SECONDS)
        return _run(argv, {**os.environ, **view.variables, "SHUNTER_GPU": gpu}, renew)
    finally:
        with suppress(ShunterError):  # Then it expires.
            client.release_gpu(gpu, id)


def _best_gpu(client: Client, gb: float) -> str:
    """The fullest one that has room now, or else the one that has the least to give up."""
    gpus = [gpu for gpu in client.gpus() if ":" not in gpu.name]
    if not gpus:
        raise SetupError("No GPU is configured.")
    here = socket.gethostname()
    own = [gpu for gpu in gpus if gpu.host == here] if len(gpus) > 1 else gpus
    if not own:
        raise SetupError(f"Name one with --gpu: {', '.join(gpu.name for gpu in gpus)}.")

    def fit(gpu: GpuView) -> tuple[bool, bool, float]:
        spare = (gpu.vram_gb or 0) - gpu.used_gb - (gpu.other_gb or 0) - gb
        return (gpu.vram_gb or 0) - gpu.leased_gb < gb, spare < 0, abs(spare)

    return min(own, key=fit).name


def _run(argv: list[str], env: dict[str, str], renew: Callable[[], GpuLeaseView]) -> int:
    try:
        ending = partial(die_with_parent, signal.SIGTERM)
        process = subprocess.Popen(argv, env=env, preexec_fn=ending)
    except OSError as error:
        say(f"Can't run {argv[0]}: {error.strerror}.")
        return 127
    signal.signal(signal.SIGINT, lambda *_: None)  # A terminal sends the command its own.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: process.send_signal(number))
    kill_at, state = None, "granted"
    while process.poll() is None:
        with suppress(subprocess.TimeoutExpired):
            process.wait(_RENEW_SECONDS)
            break
        before, state = state, _state(renew)
        if state in _STOPS and kill_at is None:
            cause, seconds = _STOPS[state]
            say(f"{cause}, so the command is stopped.")
            kill_at = time.monotonic() + seconds
            process.terminate()
        elif kill_at and time.monotonic() > kill_at:
            process.kill()
        elif state == "waiting" and before != state:
            say("The lease has lapsed, and is asked for again. The command goes on.")
    if kill_at:
        return CANCELLED if state == "cancelled" else STOPPED
    return process.returncode if process.returncode >= 0 else 128 - process.returncode


def _state(renew: Callable[[], GpuLeaseView]) -> str:
    """An outage of Shunter's must not end the command."""
    try:
        return renew().state
    except ShunterError as error:
        return "cancelled" if error.status == 410 else "waiting"
