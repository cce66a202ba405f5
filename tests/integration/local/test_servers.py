import psutil
import pytest

from shunter.local import servers
from tests.support.servers import Local, new_folder
from tests.support.system import alive
from tests.support.waiting import wait_for


@pytest.mark.slow
def test_postgresql_starts_again_while_its_killed_predecessor_is_still_a_zombie(tmp_path):
    folder = new_folder(tmp_path / "data")
    first = Local(servers.postgres(folder, print), folder)
    postmaster = psutil.Process(first._child.process.pid)
    postmaster.suspend()
    family = [*postmaster.children(), postmaster]
    for process in family:
        process.kill()
    wait_for(lambda: not alive(family))
    assert postmaster.status() == psutil.STATUS_ZOMBIE

    Local(servers.postgres(folder, print), folder).remove()
    first.kill()
