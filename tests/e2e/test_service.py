"""The systemd unit. No test has a systemd of its own, so this one does what the unit says."""

import re
import shlex
import subprocess

import pytest

from shunter.local.folder import Folder
from tests.support.scripts import simple
from tests.support.system import ROOT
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
    assert values("ExecStartPre")[0][-2:] == [str(ROOT / "scripts" / "setup"), "run"]
    with simple("It excludes.").serve() as url:
        system.use(url)
        system.processes.append(subprocess.Popen(*values("ExecStart"), env=env, cwd="/"))
        wait_for(lambda: Folder(data).running())
        del system.env["SHUNTER_ADMIN_TOKEN"]
        assert system.shunter("run", "What does a mutex do?").stdout == "It excludes.\n"
        assert system.json("status")["url"].endswith(port)
        subprocess.run(*values("ExecReload"), env=env, check=True)


def test_uninstall_stops_the_service_and_removes_only_its_unit(system):
    (fake := system.folder / "systemctl").write_text('#!/bin/sh\necho "$@" >> "$0.calls"\n')
    fake.chmod(0o755)
    system.env["PATH"] = f"{system.folder}:{system.env['PATH']}"
    units = system.folder / "home" / ".config" / "systemd" / "user"
    assert system.shunter("service", "install").returncode == 0
    (units / "default.target.wants").mkdir()
    (units / "default.target.wants" / "shunter.service").symlink_to(units / "shunter.service")
    assert "shunter.toml" in system.shunter("service", "uninstall").stdout
    assert [path.name for path in units.rglob("*")] == ["default.target.wants"]
    calls = fake.with_suffix(".calls").read_text().splitlines()
    assert calls == ["--user stop shunter.service", "--user daemon-reload"]
    assert "There is no unit" in system.shunter("service", "uninstall").stdout
