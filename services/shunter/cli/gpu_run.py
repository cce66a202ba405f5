"""`shunter gpu run`: a command that waits its turn on a GPU."""

import signal
import subprocess
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from shunter.base.errors import SetupError
from shunter.client import Client, ShunterError
from shunter.local.supervisor import die_with_parent
from shunter_schemas import GpuLeaseView, NewGpuLease

from .output import say

STOPPED = 75
"""The exit status after a stop for foreground work: EX_TEMPFAIL."""

_ASK_SECONDS = 0.25
_RENEW_SECONDS = 0.5
_GRACE_SECONDS = 30


def run_with_lease(client: Client, gpu: str | None, lease: NewGpuLease, argv: list[str]) -> int:
    """The command's exit status, as a shell would give it."""
    gpu, id = gpu or _only_gpu(client), uuid.uuid4().hex
    renew, told = partial(client.hold_gpu, gpu, id, lease), None
    try:
        while (view := renew()).state == "waiting":
            if view.wait and view.wait.reason != told:
                say(told := view.wait.reason)
            time.sleep(_ASK_SECONDS)
        return _run(argv, renew)
    finally:
        with suppress(ShunterError):  # Then it expires.
            client.release_gpu(gpu, id)


def _only_gpu(client: Client) -> str:
    names = [gpu.name for gpu in client.gpus() if ":" not in gpu.name]
    if len(names) != 1:
        raise SetupError(
            f"Name one with --gpu: {', '.join(names)}." if names else "No GPU is configured."
        )
    return names[0]


def _run(argv: list[str], renew: Callable[[], GpuLeaseView]) -> int:
    try:
        process = subprocess.Popen(argv, preexec_fn=partial(die_with_parent, signal.SIGTERM))
    except OSError as error:
        say(f"Can't run {argv[0]}: {error.strerror}.")
        return 127
    signal.signal(signal.SIGINT, lambda *_: None)  # A terminal sends the command its own.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: process.send_signal(number))
    stopped_at, state = None, "granted"
    while process.poll() is None:
        with suppress(subprocess.TimeoutExpired):
            process.wait(_RENEW_SECONDS)
            break
        before, state = state, _state(renew)
        if state == "stopping" and stopped_at is None:
            say("Foreground work needs the GPU, so the command is stopped.")
            stopped_at = time.monotonic()
            process.terminate()
        elif stopped_at and time.monotonic() > stopped_at + _GRACE_SECONDS:
            process.kill()
        elif state == "waiting" and before != state:
            say("The lease has lapsed, and is asked for again. The command goes on.")
    if stopped_at:
        return STOPPED
    return process.returncode if process.returncode >= 0 else 128 - process.returncode


def _state(renew: Callable[[], GpuLeaseView]) -> str:
    """An outage of Shunter's must not end the command."""
    try:
        return renew().state
    except ShunterError:
        return "waiting"
