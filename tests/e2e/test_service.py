"""The systemd unit. No test has a systemd of its own, so this one does what the unit says."""

import re
import shlex
import subprocess

import pytest

from shunter.local.folder import Folder
from tests.support.scripts import simple
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow


def test_the_unit_is_valid_holds_no_secret_and_starts_this_system(system):
    system.env["SHUNTER_DATA_DIR"] = str(data := system.folder / "100% my data")
    path = system.folder / "home" / ".config" / "systemd" / "user" / "shunter.service"
    assert system.shunter("service", "install").returncode == 0
    port = str(Folder(system.folder).port("gateway"))
    assert "--force" in system.shunter("service", "install", "--port", port).stderr
    assert system.shunter("service", "install", "--port", port, "--force").returncode == 0
    checked = subprocess.run(["systemd-analyze", "verify", path], capture_output=True, text=True)
    assert (checked.returncode, "shunter.service" in checked.stderr) == (0, False), checked.stderr
    unit = path.read_text().replace("%%", "%")
    assert system.env["SHUNTER_ADMIN_TOKEN"] not in unit

    def values(key):
        return [shlex.split(value) for value in re.findall(f"^{key}=(.*)", unit, re.MULTILINE)]

    env = dict(each.split("=", 1) for (each,) in values("Environment"))
    env |= {name: system.env[name] for name in ("HOME", "OLLAMA_HOST")}
    with simple("It excludes.").serve() as url:
        system.use(url)
        system.processes.append(subprocess.Popen(*values("ExecStart"), env=env, cwd="/"))
        wait_for(lambda: Folder(data).running())
        del system.env["SHUNTER_ADMIN_TOKEN"]
        assert system.shunter("run", "What does a mutex do?").stdout == "It excludes.\n"
        assert system.json("status")["url"].endswith(port)
        subprocess.run(*values("ExecReload"), env=env, check=True)
