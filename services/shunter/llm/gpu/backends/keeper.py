"""Runs its arguments as a command, and ends it with all its children once stdin is closed.

The system closes stdin when the worker dies, so this also happens after a `kill -9`.
"""

import ctypes
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress

import psutil

_PR_SET_CHILD_SUBREAPER = 36
_GRACE_SECONDS = 5


def main(argv: list[str]) -> int:
    if sys.platform == "linux":  # So a child that detaches itself is still ours.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)
    ended = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: ended.set())
    try:
        command = subprocess.Popen(argv, stdin=subprocess.DEVNULL)
    except OSError as error:
        print(f"Can't run {argv[0]}: {error.strerror}.")
        return 127

    def wait_for_stdin() -> None:
        os.read(0, 1)
        ended.set()

    threading.Thread(target=wait_for_stdin, daemon=True).start()
    while command.poll() is None and not ended.wait(0.05):
        pass
    ending = signal.SIGTERM
    while children := psutil.Process().children(recursive=True):
        for child in children:
            with suppress(psutil.NoSuchProcess):
                child.send_signal(ending)
        psutil.wait_procs(children, _GRACE_SECONDS)
        ending = signal.SIGKILL
    return command.returncode or 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
