"""A system as `shunter up` runs it, in a scratch folder and with no keys."""

import json
import os
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from shunter.base.paths import cache_dir
from shunter.client import Client
from shunter.config.loading import load_config
from shunter.config.secrets import for_downloads
from shunter.local.folder import Folder, Running
from shunter.local.supervisor import Supervisor
from shunter.local.system import Terminal, system, worker_program
from shunter_schemas import Json

ROOT = Path(__file__).parents[1]
PROJECT = '[projects.app]\npath = "app"\n'


def say(text: str) -> None:
    print(text, file=sys.stderr)


@contextmanager
def scratch(config: str, within: Path | None = None, /, **tables: Json) -> Iterator[None]:
    """A home for one system. `tables` go into the config by way of the environment."""
    kept = for_downloads("HF_", "REQUESTS_CA_", "LANG", "LD_LIBRARY_PATH", "CUDA_")
    with tempfile.TemporaryDirectory(prefix="shunter-bench-", dir=within) as folder:
        home = Path(folder)
        (home / "app").mkdir()
        (home / "app" / "notes.txt").touch()
        (home / "shunter.toml").write_text(config)
        own = {
            "HOME": folder,
            "PYTHONPATH": str(ROOT),
            "SHUNTER_CACHE_DIR": str(cache_dir()),
            "SHUNTER_CONFIG": str(home / "shunter.toml"),
            "SHUNTER_DATA_DIR": str(home / "data"),
            **{f"SHUNTER_{key.upper()}": json.dumps(table) for key, table in tables.items()},
        }
        with patch.dict(os.environ, kept | own, clear=True):
            yield


@contextmanager
def shunter(config: str, within: Path | None = None, /, **tables: Json) -> Iterator[Running]:
    with scratch(config, within, **tables), system(Folder(), Terminal(say), lasting=True) as local:
        yield local.running


class Replicas(Supervisor):
    """More processes for the system that is running, as `shunter worker` starts them."""

    def __init__(self, running: Running) -> None:
        self._folder, self._running = Folder(), running
        self._config = load_config(running.defaults)
        self._ports: dict[str, int] = {}
        (logs := self._folder.logs / "replicas").mkdir(exist_ok=True)
        super().__init__(logs, say)
        self.keep_alive(on_restart=lambda: None)

    def add(self, *names: str) -> None:
        programs = []
        for number, name in enumerate(names, len(self.children)):
            self._ports[name] = self._folder.port(f"replica-{number}")
            programs.append(worker_program(name, self._ports[name], self._config, self._folder))
        for child in self.start(programs):
            assert child.wait_until_ready(180), child.last_words()

    def url_of(self, name: str) -> str:
        return self._config.url_at(self._ports[name])

    def pids(self, name: str) -> list[int]:
        """The system's own process first."""
        first = [each.pid for each in self._running.status.processes if each.name == name]
        return first + [child.process.pid for child in self.children if child.program.name == name]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def client_of(running: Running) -> Client:
    return Client(str(running.status.url), running.defaults["admin_token"])


def http_model(url: str) -> str:
    prices = "usd_per_million_input = 0\nusd_per_million_output = 0\n"
    return f'[models.scripted]\nid = "openai/scripted"\napi_base = "{url}"\n{prices}'
