"""Runs a model's command for as long as an llm worker wants it, and ends it with its children.

Each worker holds a shared lock on a file, which the system releases also after a `kill -9`. So the
command outlasts a reload, in which the new worker starts before the old one stops. The arguments
are that file and the command. When it ends, the keeper prints the end of its output.
"""

import ctypes
import fcntl
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import psutil

_PR_SET_CHILD_SUBREAPER = 36
_GRACE_SECONDS = 5
_LAST_BYTES = 1000


def main(users: Path, argv: list[str]) -> int:
    if sys.platform == "linux":  # So a child that detaches itself is still ours.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)
    ended = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: ended.set())
    try:
        command = subprocess.Popen(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            bufsize=0,
        )
    except OSError as error:
        print(f"Can't run {argv[0]}: {error.strerror}.")
        return 127
    output = bytearray()

    def wait_for_last_user() -> None:
        with users.open("a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
        ended.set()

    def read_output() -> None:
        assert command.stdout
        while more := command.stdout.read(1 << 16):
            output[:] = (output + more)[-_LAST_BYTES:]

    threading.Thread(target=wait_for_last_user, daemon=True).start()
    (reading := threading.Thread(target=read_output, daemon=True)).start()
    while command.poll() is None and not ended.wait(0.05):
        pass
    ending = signal.SIGTERM
    while children := psutil.Process().children(recursive=True):
        for child in children:
            with suppress(psutil.NoSuchProcess):
                child.send_signal(ending)
        psutil.wait_procs(children, _GRACE_SECONDS)
        ending = signal.SIGKILL
    reading.join(_GRACE_SECONDS)
    sys.stdout.buffer.write(output)
    return command.returncode or 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
