"""From a real Ollama to Shunter on its port, with the real `ollama` command."""

import os
import subprocess
import tomllib

import httpx
import pytest

from benchmarks.real_llama import llama_weights
from benchmarks.real_ollama import SMALL, real_ollama
from shunter.local import programs
from shunter.local.folder import Folder

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

LEAN = ("--without", "triage", "--without", "planner", "--without", "coding")


@pytest.fixture(scope="module")
def server():
    with real_ollama(SMALL) as url:
        yield url


def test_after_init_the_ollama_command_works_on_shunters_port(system, server):
    def ollama(*words):
        env = {"PATH": os.defpath, "HOME": system.env["HOME"], "OLLAMA_HOST": f"127.0.0.1:{port}"}
        argv = [programs.ollama_bin(print) / "ollama", *words]
        done = subprocess.run(
            argv, env=env, cwd=system.folder, input="", capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    port, gateway = (str(Folder(system.folder).port(name)) for name in ("listener", "gateway"))
    assert system.json("init", "--server", server, "--port", port)["found"][-1].endswith(
        "models: 1."
    )
    assert "--force" in system.shunter("init", "--server", server).stderr
    system.up("--port", gateway, *LEAN)

    (system.folder / "own.gguf").write_bytes(llama_weights().read_bytes())
    (system.folder / "Modelfile").write_text(
        "FROM ./own.gguf\nPARAMETER num_ctx 300\nPARAMETER num_predict 3\n"
    )
    ollama("rm", SMALL.name)  # So the server lacks the file, and it is uploaded.
    ollama("create", "mine")
    ollama("cp", "mine", "ours")
    assert ollama("run", "ours", "Hello").strip()
    assert " 300 " in ollama("ps")
    ollama("rm", "mine")
    listed = httpx.get(f"{server}/api/tags", trust_env=False).json()["models"]
    assert [model["name"] for model in listed] == ["ours:latest"]


def test_init_has_ollama_moved_off_the_port_that_shunter_takes(system, server):
    system.configure("# Mine.\n")
    port = int(server.rpartition(":")[2])
    done = system.shunter("init", "--server", server, "--port", str(port), "--force")
    config = tomllib.loads((system.folder / "shunter.toml").read_text())
    moved = config["servers"]["ollama"]["url"].removeprefix("http://")
    assert (f"OLLAMA_HOST={moved}" in done.stdout, moved in server) == (True, False)
    assert config["listeners"] == {"local": {"port": port, "manage": True}}
    assert [path.read_text() for path in system.folder.glob("*.old")] == ["# Mine.\n"]
