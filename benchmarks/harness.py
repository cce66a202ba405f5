"""A system as `shunter up` runs it, in a scratch folder and with no keys."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from shunter.client import Client
from shunter.local.folder import Folder, Running
from shunter.local.system import Terminal, system
from shunter.runtime.paths import cache_dir

ROOT = Path(__file__).parents[1]
PROJECT = '[projects.app]\npath = "app"\n'


def say(text: str) -> None:
    print(text, file=sys.stderr)


@contextmanager
def shunter(config: str) -> Iterator[Running]:
    kept = {k: v for k, v in os.environ.items() if not k.startswith("SHUNTER_") and "KEY" not in k}
    with tempfile.TemporaryDirectory(prefix="shunter-bench-") as scratch:
        home = Path(scratch)
        (home / "app").mkdir()
        (home / "app" / "notes.txt").touch()
        (home / "shunter.toml").write_text(config)
        own = {
            "HOME": scratch,
            "PYTHONPATH": str(ROOT),
            "SHUNTER_CACHE_DIR": str(cache_dir()),
            "SHUNTER_CONFIG": str(home / "shunter.toml"),
        }
        with (
            patch.dict(os.environ, kept | own, clear=True),
            system(Folder(home / "data"), Terminal(say)) as running,
        ):
            yield running


def client_of(running: Running) -> Client:
    return Client(str(running.status.url), running.defaults["admin_token"])


def http_model(url: str) -> str:
    prices = "usd_per_million_input = 0\nusd_per_million_output = 0\n"
    return f'[models.scripted]\nid = "openai/scripted"\napi_base = "{url}"\n{prices}'
