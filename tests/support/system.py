"""Shunter as its users run it: the `shunter` command, in processes of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from shunter.base.paths import cache_dir
from shunter.client import Client
from shunter.local.folder import Folder

from .history import History
from .verifying import verify_every_task
from .waiting import wait_for

ROOT = Path(__file__).parents[2]
TOKEN = "a-token-for-tests-only"
_FOR_DOWNLOADS = (
    "SSL_CERT_",
    "REQUESTS_CA_",
    "CURL_CA_",
    "HF_HUB_",
    "HF_ENDPOINT",
    "PIP_",
    "NODE_EXTRA_CA_",
    "UV_NATIVE_TLS",
    "UV_SYSTEM_CERTS",
)
_PROXIES = ("http_proxy", "https_proxy", "no_proxy")


def for_downloads():
    """The part of this machine's environment that a download may need."""
    return {
        name: value
        for name, value in os.environ.items()
        if name.startswith(_FOR_DOWNLOADS) or name.lower() in _PROXIES
    }


class System:
    """One data folder, with a scrubbed environment and a home of its own."""

    def __init__(self, folder):
        self.folder = folder
        self.data = folder / "data"
        self.program = [str(Path(sys.executable).with_name("shunter"))]
        self.processes = []
        self.env = {
            **for_downloads(),
            "PATH": os.environ["PATH"],
            "LANG": "C.UTF-8",
            "HOME": str(folder / "home"),
            "SHUNTER_DATA_DIR": str(self.data),
            "SHUNTER_CACHE_DIR": str(cache_dir()),
            "SHUNTER_CONFIG": str(folder / "shunter.toml"),
            "SHUNTER_ADMIN_TOKEN": TOKEN,
            # A free port, so that the developer's own Ollama is never found.
            "OLLAMA_HOST": f"127.0.0.1:{Folder(folder).port('no-ollama')}",
        }
        (folder / "home").mkdir()
        self.configure("")

    def configure(self, toml):
        (self.folder / "shunter.toml").write_text(toml)

    def use(self, api_base, project=None, top=""):
        self.configure(
            f'{top}\n[models.scripted]\nid = "openai/scripted"\napi_base = "{api_base}"\n'
            "usd_per_million_input = 0\nusd_per_million_output = 0\n"
            + (f'[projects.app]\npath = "{project}"\n' if project else "")
        )

    def shunter(self, *arguments, timeout=100, cwd=None, **options):
        options = {"stdin": subprocess.DEVNULL} if "input" not in options else options
        return subprocess.run(
            [*self.program, *arguments],
            env=self.env,
            cwd=cwd or self.folder,
            capture_output=True,
            text=True,
            timeout=timeout,
            **options,
        )

    def json(self, *arguments):
        done = self.shunter(*arguments, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def spawn(self, *arguments):
        output = self.folder / f"{arguments[0]}-{len(self.processes)}.out"
        with output.open("w") as out, output.with_suffix(".err").open("w") as err:
            process = subprocess.Popen(
                [*self.program, *arguments],
                env=self.env,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
            )
        process.out, process.err = output.read_text, output.with_suffix(".err").read_text
        self.processes.append(process)
        return process

    def worker(self, name, config):
        """One replica for a system that runs elsewhere."""
        for key, value in config.model_dump(mode="json", exclude_unset=True).items():
            self.env[f"SHUNTER_{key.upper()}"] = (
                value if isinstance(value, str) else json.dumps(value)
            )
        return self.spawn("worker", name)

    def up(self, *arguments, limit=100):
        self.supervisor = self.spawn("up", *arguments)

        def started():
            assert self.supervisor.poll() is None, self.supervisor.err()
            return "Shunter is up" in self.supervisor.err()

        wait_for(started, limit)
        self.status = self.json("status")
        self.client = Client(self.status["url"], TOKEN)
        return self

    def pid(self, name):
        processes = Folder(self.data).running().status.processes
        return next(process.pid for process in processes if process.name == name)

    def history(self, id):
        return History(event for _, event in self.client.history(id)).verified()

    def rows(self, id, count):
        def settled():
            rows = list(self.client.ai_log(id))
            return len(rows) >= count and all(row.status != "pending" for row in rows) and rows

        return wait_for(settled)

    def close(self):
        for process in reversed(self.processes):
            process.terminate()
            process.wait(60)
        if (self.data / "nats" / "jetstream").exists():
            verify_every_task(self.data)


def descendants(process):
    return psutil.Process(process.pid).children(recursive=True)


def alive(processes):
    def lives(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return [process for process in processes if lives(process)]


@pytest.fixture
def system(tmp_path):
    system = System(tmp_path)
    yield system
    system.close()
