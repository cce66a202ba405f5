"""A real forge, with one user and one repository."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

import httpx
import pytest

from shunter.local import programs
from shunter.local.folder import Folder

from .waiting import wait_for

USER, PASSWORD = "keeper", "a-password-for-tests-only"
REPOSITORY = f"/{USER}/hive"
_CONFIG = """
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
[security]
INSTALL_LOCK = true
[webhook]
ALLOWED_HOST_LIST = loopback
[cron.update_checker]
ENABLED = false
[log]
LEVEL = Error
"""


class Gitea:
    def __init__(self, http):
        self._http = http

    def api(self, path, **body):
        response = self._http.post(f"/api/v1{path}", json=body, auth=(USER, PASSWORD))
        assert response.is_success, response.text
        return response.json()

    def redeliver(self, hook):
        """Press "Replay" at the hook's latest delivery."""
        self._press("/user/login", user_name=USER, password=PASSWORD)
        page = self._http.get(f"{REPOSITORY}/settings/hooks/{hook}").text
        self._press(re.search(r'action="([^"]+/replay/[^"]+)"', page)[1])

    def successes(self, hook):
        return self._http.get(f"{REPOSITORY}/settings/hooks/{hook}").text.count(">202<")

    def answers(self):
        try:
            return self._http.get("/api/healthz").is_success
        except httpx.TransportError:
            return False

    def _press(self, path, **form):
        self._http.get("/user/login")
        response = self._http.post(path, data=form | {"_csrf": self._http.cookies["_csrf"]})
        assert response.is_redirect, response.text


@pytest.fixture
def gitea(tmp_path):
    bin, port = (
        programs.installed(programs.unprivileged_cache(), "gitea=1.25", print),
        Folder(tmp_path).port("gitea"),
    )
    with tempfile.TemporaryDirectory() as home:
        (config := Path(home, "app.ini")).write_text(_CONFIG.format(port=port))
        options = {
            "cwd": home,
            "env": {"HOME": home, "PATH": f"{bin}:{os.defpath}", "USER": "forge"},
        }
        if os.geteuid() == 0:  # It does not run as root.
            subprocess.run(["chown", "-R", "nobody", home], check=True)
            options["user"] = "nobody"
        program = [bin / "gitea", "--work-path", home, "--config", config]
        user = ["--username", USER, "--password", PASSWORD, "--email", "keeper@hive.example"]
        for command in (["migrate"], ["admin", "user", "create", *user]):
            subprocess.run([*program, *command], check=True, **options)
        with (
            subprocess.Popen([*program, "web"], **options) as process,
            httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as http,
        ):
            try:
                wait_for((forge := Gitea(http)).answers)
                forge.api("/user/repos", name="hive")
                yield forge
            finally:
                process.kill()
