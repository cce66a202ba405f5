import subprocess

import pytest

from tests.support.system import ROOT


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_short_run_under_every_kind_of_fault_keeps_every_promise():
    done = subprocess.run(
        [ROOT / "scripts" / "chaos", "--tasks", "40"], capture_output=True, text=True
    )
    assert (done.returncode, done.stdout.count("\nkept ")) == (0, 10), done.stdout + done.stderr
    assert done.stdout.count("Fault: ") == 7
