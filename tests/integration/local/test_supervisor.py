"""The supervisor outlives a full disk, and a stuck worker ends itself."""

import errno
import signal
import subprocess
import sys

from shunter.local import servers
from shunter.local.folder import Folder
from shunter.local.supervisor import Program, Supervisor
from tests.support.waiting import wait_for

NATS_SAYS = (
    "[6504] 2026/01/31 09:00:00.038874 [ERR] JetStream failed to store a msg on stream "
    "'SHUNTER > SHUNTER_LOG': write 1.blk: no space left on device\n"
)


def test_programs_are_still_restarted_and_announced_after_writes_have_failed(tmp_path):
    full, announced = [True], []

    def write(*_):
        if full:
            raise OSError(errno.ENOSPC, "No space left on device")
        announced.append(child.process.pid)

    with Supervisor(tmp_path, write) as supervisor:
        (child,) = supervisor.start([Program("sleeper", ["sleep", "600"], lambda: True)])
        supervisor.keep_alive(on_restart=write)
        (first := child.process).send_signal(signal.SIGKILL)
        wait_for(lambda: child.process is not first)
        full.clear()
        wait_for(lambda: announced)
        assert announced == [child.process.pid]


def test_nats_is_restarted_once_it_says_that_a_write_failed(tmp_path):
    (folder := Folder(tmp_path)).create()
    said = []
    with Supervisor(folder.logs, said.append) as supervisor:
        (child,) = supervisor.start([servers.nats(folder, print).program])
        assert child.wait_until_ready(30)
        with child.log.open("a") as log:
            log.write(
                f'[1] 2026/01/31 09:00:00 [ERR] authentication error - User "{NATS_SAYS[:-1]}"\n'
            )
        assert not child.is_broken()
        first = child.process
        supervisor.keep_alive(on_restart=lambda: None)
        with child.log.open("a") as log:
            log.write(NATS_SAYS)
        wait_for(lambda: child.process is not first)
        assert child.wait_until_ready(30)
    assert said == ["nats could not write to its disk; restarting it."]


def test_a_process_whose_loop_is_stuck_in_a_regex_exits_and_says_where():
    program = """
import asyncio, re
from shunter.hosting.watchdog import exit_when_stuck

async def spin():
    watching = asyncio.create_task(exit_when_stuck(0.5))
    await asyncio.sleep(0)
    re.fullmatch("(a+)+", "a" * 99 + "!")

asyncio.run(spin())
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, " in spin" in done.stderr) == (1, True)
