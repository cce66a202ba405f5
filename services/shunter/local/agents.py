"""Installs each coding agent in an environment of its own, and says which are ready."""

import asyncio
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from uv import find_uv_bin

from shunter.base.errors import SetupError, suggest
from shunter.base.locks import locked
from shunter.base.paths import agent_dir, cache_dir
from shunter.coding.decide import Fault
from shunter.coding.jobs import check_ready
from shunter.coding.runners import bwrap
from shunter.coding.worker import runner_of
from shunter.config.agents import configured_agent
from shunter.config.coding import PRESETS
from shunter.config.root import Config
from shunter.config.secrets import for_downloads
from shunter.config.settings import Scope, effective_settings
from shunter_schemas import AgentOffer

from . import programs

PACKAGES = {
    "aider": ("aider-chat==0.86.2",),
    "openhands": ("openhands-sdk==1.58.2", "openhands-tools==1.58.2"),
    "claude-code": ("claude-agent-sdk==0.2.205",),
    "claude-acp": ("@agentclientprotocol/claude-agent-acp@0.49.0",),
}
_NOT_INSTALLED_HERE = {
    "junie": "Install Junie as JetBrains describes, and name its folders in its toolchains.",
    "jules": "Jules runs at Google, and needs only a key.",
    "acp": "Install it as its makers describe, and set its command.",
}

Say = Callable[[str], None]


class Readiness(AgentOffer):
    enabled: bool
    ready: bool
    model: str | None
    detail: str
    """What would run, or what is wrong."""


def kind_of(config: Config, name: str) -> str:
    if agent := config.coding.agents.get(name):
        return agent.kind
    if (kind := name.replace("_", "-")) not in PRESETS:
        raise SetupError(f'There is no agent "{name}". {suggest(name, PACKAGES)}')
    return kind


def install(kind: str, say: Say) -> Path:
    """Does nothing if this version is there."""
    if kind not in PACKAGES:
        raise SetupError(_NOT_INSTALLED_HERE[kind])
    folder, wanted = agent_dir(kind), " ".join(PACKAGES[kind])
    folder.parent.mkdir(parents=True, exist_ok=True)
    with locked(folder.with_suffix(".lock")):
        if not ((stamp := folder / ".complete").exists() and stamp.read_text() == wanted):
            say(f"Installing {wanted} into {folder}.")
            shutil.rmtree(folder, ignore_errors=True)
            try:
                (_from_npm if kind == "claude-acp" else _from_pypi)(kind, folder, say)
            except BaseException:
                shutil.rmtree(folder, ignore_errors=True)
                raise
            stamp.write_text(wanted)
    return folder


def provide_sandbox(say: Say) -> None:
    """The system's own will do if Shunter's can't be downloaded, though it may lack overlays."""
    if sys.platform != "linux":
        return
    try:
        programs.installed(cache_dir(), bwrap.PACKAGE, say)
    except SetupError:
        if not bwrap.candidates():
            raise


def profile_for_the_sandbox(say: Say) -> str:
    provide_sandbox(say)
    if not (found := bwrap.candidates()):
        raise SetupError("There is no bubblewrap on this machine, so it needs no profile.")
    return bwrap.apparmor_profile(found[0])


def readiness(config: Config) -> list[Readiness]:
    """As the config has them, without run-time overrides."""
    runner, settings, found = runner_of(config), effective_settings(config, {}, Scope()), []
    for name in config.coding.agents:
        agent = configured_agent(config, settings, name)
        try:
            ready, detail = True, check_ready(runner, agent, config.models.get(agent.model or ""))
        except Fault as fault:
            ready, detail = False, fault.failure.message
        own = {"enabled": agent.settings.enabled, "model": agent.model}
        found.append(Readiness(**dict(agent.offer), **own, ready=ready, detail=detail))
    return found


async def check_runner(config: Config) -> str:
    runner = runner_of(config)
    try:
        return await runner.check()
    finally:
        await runner.close()


def _from_pypi(kind: str, folder: Path, say: Say) -> None:
    # Aider takes no newer Python, and OpenHands no older one.
    python = programs.installed(cache_dir(), "python=3.12", say) / "python"
    uv = [find_uv_bin(), "--quiet", "--no-python-downloads", "--native-tls"]
    _run(*uv, "venv", "--no-project", "--python", python, folder)
    # The sandbox can't write bytecode, so without it each start would compile anew.
    _run(*uv, "pip", "install", "--compile-bytecode", "--python", folder, *PACKAGES[kind])
    for bundled in folder.glob("lib/*/site-packages/claude_agent_sdk/_bundled/claude"):
        (folder / "bin" / "claude").symlink_to(bundled)


def _from_npm(kind: str, folder: Path, say: Say) -> None:
    """With a Node.js of its own, which the project's can't replace."""
    try:
        asyncio.run(programs.install_into("nodejs=22", folder, cache_dir() / "downloads"))
    except Exception as error:
        raise SetupError(f"Can't install Node.js into {folder}: {error}") from None
    node, program = folder / "bin" / "node", folder / "bin" / "claude-agent-acp"
    quiet = ["--no-audit", "--no-fund", "--no-update-notifier", "--ignore-scripts"]
    _run(node, node.with_name("npm"), "install", "-g", "--prefix", folder, *quiet, *PACKAGES[kind])
    script = program.resolve()
    program.unlink()
    program.write_text(f'#!/bin/sh\nexec {shlex.join([str(node), str(script)])} "$@"\n')
    program.chmod(0o755)


def _run(*argv: str | Path) -> None:
    env = for_downloads("UV_", "NODE_EXTRA_CA_", "NPM_CONFIG_", "npm_config_")
    done = subprocess.run(argv, env=env, cwd="/", stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        raise SetupError(f"The install failed: {done.stderr.decode(errors='replace')[-2000:]}")
