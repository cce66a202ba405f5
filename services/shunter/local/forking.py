"""Starts the workers as forks of this process, so that their packages are imported once."""

import gc
import importlib
import os
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NoReturn

import psutil

from shunter.base.errors import SetupError

_POLL = 0.01
_IMPORTED_LATE = (
    "shunter.local.workers",
    "uvicorn.protocols.http.auto",
    "anyio._backends._asyncio",
)


def preload(workers: Iterable[str]) -> None:
    gc.set_threshold(50_000)  # Imports make many objects, and next to no garbage.
    for name in workers:
        module = "serving" if name == "gateway" else "worker"
        importlib.import_module(f"shunter.{name}.{module}")
    for module in _IMPORTED_LATE:
        importlib.import_module(module)
    gc.freeze()  # A collection in a child would write to every object, and so copy it.


def work(name: str, port: int, generation: int) -> None:
    """`shunter worker`, without building the command line, which would copy 5 MB of pages."""
    from .workers import Launch, run_worker

    try:
        run_worker(Launch(name, port, generation, None))
    except SetupError as error:
        print(f"Error: {error}", file=sys.stderr, flush=True)
        sys.exit(1)


def is_safe() -> bool:
    """A lock that another thread holds stays held in a child, and macOS's libraries can't fork."""
    return sys.platform == "linux" and psutil.Process().num_threads() == 1


class Fork:
    """Stands for `python -P -m shunter ARGUMENTS`, with what a supervisor uses of `Popen`."""

    def __init__(
        self,
        arguments: Sequence[str],
        env: Mapping[str, str],
        output: int,
        main: Callable[[], None],
    ) -> None:
        self.returncode: int | None = None
        sys.stdout.flush()
        sys.stderr.flush()
        self.pid = os.fork()
        if self.pid == 0:
            _run(arguments, env, output, main)

    def poll(self) -> int | None:
        if self.returncode is None and (ended := os.waitpid(self.pid, os.WNOHANG))[0]:
            self.returncode = os.waitstatus_to_exitcode(ended[1])
        return self.returncode

    def wait(self, timeout: float = float("inf")) -> int:
        deadline = time.monotonic() + timeout
        while (code := self.poll()) is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired("shunter", timeout)
            time.sleep(_POLL)
        return code

    def send_signal(self, number: int) -> None:
        if self.poll() is None:
            os.kill(self.pid, number)


def _run(
    arguments: Sequence[str], env: Mapping[str, str], output: int, main: Callable[[], None]
) -> NoReturn:
    """It never returns into the parent's code, whose clean-up would stop the whole system."""
    code = 1
    try:
        os.setsid()
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for source, target in ((os.open(os.devnull, os.O_RDONLY), 0), (output, 1), (output, 2)):
            os.dup2(source, target)
        os.closerange(3, os.sysconf("SC_OPEN_MAX"))  # The parent's locks must end with it.
        os.environ.update(env)
        sys.path, sys.argv = sys.path[not sys.flags.safe_path :], ["shunter", *arguments]
        main()
        code = 0
    except SystemExit as ending:
        code = ending.code if isinstance(ending.code, int) else int(bool(ending.code))
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(code)
