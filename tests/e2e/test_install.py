"""The main job runs from an installed package, outside the checkout."""

import subprocess
import sys
import sysconfig
import venv

import pytest

from tests.support.scripts import simple
from tests.support.system import ROOT, TOKEN

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


def pip(system, *arguments):
    command = [sys.executable, "-m", "pip", "--quiet", *map(str, arguments)]
    subprocess.run(command, env=system.env, check=True)


def wheel(system, source=ROOT):
    pip(system, "wheel", "--no-deps", "--no-build-isolation", "-w", system.folder / "dist", source)
    return next((system.folder / "dist").iterdir())


def repository(system):
    return f"git+file://{ROOT}"


@pytest.mark.parametrize("source", [wheel, repository])
def test_run_works_from_an_installed_package(system, source):
    environment = system.folder / "venv"
    venv.create(environment)
    pip(system, "--python", environment, "install", "--no-deps", source(system))
    # The locked dependencies are borrowed. A folder named in a .pth file doesn't have its own .pth
    # files read, so the checkout itself stays off the path.
    (site,) = environment.glob("lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    system.program = [environment / "bin" / "shunter"]
    assert (site / "shunter_prompts" / "triage.md").exists()

    with simple("It excludes.").serve() as url:
        system.use(url)
        done = system.shunter("run", "What does a mutex do?")
    assert (done.returncode, done.stdout) == (0, "It excludes.\n"), done.stderr
    assert len(system.json("log", "list")["items"]) == 2


CLIENTS_PROGRAM = """
import asyncio, importlib.util, sys
from shunter.client import AsyncClient, Client

assert not any(map(importlib.util.find_spec, ["nats", "fastapi", "shunter.gateway"]))
print(Client(*sys.argv[1:]).run("What does a mutex do?").answer)
print(asyncio.run(AsyncClient(*sys.argv[1:]).run("And a lock?")).answer)
"""


def test_the_client_is_a_small_package_of_its_own(system):
    environment = system.folder / "venv"
    venv.create(environment)
    built = wheel(system, ROOT / "client")
    pip(system, "--python", environment, "install", built)
    with simple("It excludes.").serve() as url:
        system.use(url)
        argv = [environment / "bin" / "python", "-c", CLIENTS_PROGRAM, system.up().status["url"]]
        said = subprocess.check_output([*argv, TOKEN], env=system.env, cwd=system.folder, text=True)
    assert said == "It excludes.\n" * 2
    assert system.shunter("--version").stdout.split() == ["shunter", built.name.split("-")[1]]
