"""MCP servers: one of our own that misbehaves on request, and three real ones."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from shunter.base.locks import locked
from shunter.base.paths import cache_dir
from shunter.local import programs

from .system import for_downloads

_PYTHON_SERVERS = {"mcp-server-git": "2026.10.19", "mcp-atlassian": "0.23.1"}
_FILESYSTEM = "@modelcontextprotocol/server-filesystem@2026.8.31"


class Office:
    def __init__(self, folder):
        self._record = folder / "office.jsonl"
        self._record.touch()
        script = Path(__file__).with_name("office_server.py")
        # -P, as this folder has a module with the SDK's name.
        self.config = {"command": sys.executable, "args": ["-P", str(script), str(self._record)]}

    def calls(self, tool):
        lines = map(json.loads, self._record.read_text().splitlines())
        return [rest for name, *rest in lines if name == tool]


@pytest.fixture
def office(tmp_path):
    return Office(tmp_path)


@pytest.fixture(scope="session")
def real_servers(tmp_path_factory):
    """A PATH with the three, each installed once, in an environment of its own."""
    node = programs.installed(cache_dir(), "nodejs=22", print)
    root = cache_dir() / "mcp-servers"
    root.mkdir(exist_ok=True)
    env = for_downloads() | {"PATH": f"{node}:{os.environ['PATH']}"}
    env["HOME"] = str(tmp_path_factory.mktemp("installer"))

    def install(name, *commands):
        if not (done := root / name / ".complete").exists():
            for command in commands:
                subprocess.run(command, env=env, check=True)
            done.touch()

    folders, uv = [node], Path(sys.executable).with_name("uv")
    with locked(root / "install.lock"):
        for name, version in _PYTHON_SERVERS.items():
            venv = root / f"{name}-{version}"
            create = [uv, "venv", "-q", "--clear", "-p", sys.executable, venv]
            fill = [uv, "pip", "install", "-q", "--compile-bytecode", "-p", venv]
            install(venv.name, create, [*fill, f"{name}=={version}"])
            folders.append(venv / "bin")
        prefix = root / _FILESYSTEM.rpartition("/")[2]
        quiet = ["--no-audit", "--no-fund", "--no-update-notifier", "--ignore-scripts"]
        install(prefix.name, [node / "npm", "install", *quiet, "--prefix", prefix, _FILESYSTEM])
    return ":".join(map(str, [*folders, prefix / "node_modules" / ".bin", os.environ["PATH"]]))
