"""Runs steps in bubblewrap: only the clone is writable, and only what is listed is visible."""

import asyncio
import os
import sys
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from shunter.base import paths
from shunter.config.coding import CommandLimits
from shunter.repository.installed import installed_in
from shunter.repository.mirror import repositories_dir
from shunter.repository.workspace import Workspace, is_free, workspaces_dir
from shunter_schemas import Step

from ..decide import broken
from ..inside.bridge import forward
from . import bwrap, proxy, toolchains
from .base import Places, Plan, Run
from .local import LocalRun, Unsandboxed
from .mounts import Mounts, outermost
from .toolchains import Toolchain

_PORT = 41717
_BRIDGE = f"http://127.0.0.1:{_PORT}"
_PYTHON = os.path.realpath(sys.executable)
_SOCKET = "endpoint.sock"
_CERTIFICATES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "PIP_CERT"),
    *("NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO"),
)
_NO_OVERLAYS = "needs bubblewrap 0.11 and Linux 5.11, for their overlays"

_Handler = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]


class Bubblewrap(Unsandboxed):
    keeps_installs = True
    program: bwrap.Bwrap

    async def check(self) -> str:
        self.program = await bwrap.find()
        told = f"Commands and agents run in {self.program.path}."
        if not self.program.has_overlays:
            told += f" Installed dependencies are read-only: writing to them {_NO_OVERLAYS}."
        return told

    async def end(self, workspace: Workspace) -> None:
        """A sandbox ends with its worker."""

    async def _run(self, plan: Plan) -> Run:
        if plan.new_layer and not self.program.has_overlays:
            raise broken("sandbox", f"A command that installs {_NO_OVERLAYS}.")
        checkout = plan.project.path.resolve() if plan.project.path else None
        own = (_home(), Path("/tmp"), Path("/shunter"), *map(Path, bwrap.SYSTEM))
        if checkout is None or any(folder.is_relative_to(checkout) for folder in own):
            place, installed = Path(Places.clone), []
        else:
            place, installed = checkout, (await installed_in(checkout)).folders
        return _SandboxedRun(self, plan, place, installed)


class _SandboxedRun(LocalRun):
    """The clone is at the checkout's own path, which editable installs and shebangs name."""

    runner: Bubblewrap

    def __init__(self, runner: Bubblewrap, plan: Plan, place: Path, installed: list[str]) -> None:
        super().__init__(runner, plan)
        self._place = place
        self._installed = [place / name for name in installed]
        self._toolchain = Toolchain()
        self._in_memory: list[str] = []

    def places(self, step: Step) -> Places:
        endpoint = (self.runner.config.endpoint or "") if self._online(step) else _BRIDGE
        return Places(endpoint, str(_home()), sys.executable, str(self._place))

    async def wrapper(self, step: Step, held: AsyncExitStack) -> Sequence[str]:
        plan, places = self.plan, self.places(step)
        self._toolchain = await asyncio.to_thread(
            toolchains.for_project, plan.workspace.clone_of(step), self._place, self._installed
        )
        argv = [self.runner.program.path, *bwrap.ISOLATION, *self._mounts(step)]
        argv += ["--remount-ro", "/", "--chdir", "/"]
        if self._online(step):
            return [*argv, "--share-net"]
        if handler := self._way_out(step):
            await _serve(handler, plan.workspace.control_of(step), held)
            bridge = [_PYTHON, "-I", "-S", f"{places.given}/bridge.py"]
            argv += [*bridge, str(_PORT), f"{places.control}/{_SOCKET}"]
        return argv

    def hard_limits(self, limits: CommandLimits) -> str:
        """In a user namespace, only its own processes count. dash has another letter for them."""
        most = 4 * limits.processes  # Threads count too.
        return f"{super().hard_limits(limits)}; {{ ulimit -u {most} || ulimit -p {most}; }} 2>&-"

    def scratch_folders(self, step: Step) -> Sequence[str]:
        return ("/tmp", "/dev", *self._in_memory)

    def own_programs(self, step: Step) -> tuple[Sequence[Path], Mapping[str, str]]:
        toolchain, env = self._toolchain, dict(self._toolchain.env)
        if self.plan.new_layer or self._online(step):
            env |= _certificates()
        if not self.plan.new_layer:
            env |= toolchains.INSTALL_NOTHING
        elif not self._online(step):
            env |= proxy.variables(_BRIDGE)
        # These exist only once a command has installed them, which may be this very one.
        usual = [self._place / ".venv" / "bin", self._place / "node_modules" / ".bin"]
        links = Path(Places.control, "bin")
        return list(dict.fromkeys([*usual, *toolchain.path, links])), env

    def _mounts(self, step: Step) -> list[str]:
        plan, config, toolchain = self.plan, self.runner.config, self._toolchain
        clone, control = plan.workspace.clone_of(step), plan.workspace.control_of(step)
        overlays = self.runner.program.has_overlays
        mounts = Mounts(has_overlays=overlays, layers=plan.layers, new_layer=plan.new_layer)
        visible = [*bwrap.system_folders(), *self._programs(step)]
        caches = [*toolchain.caches, *(c for grants in self.grants(step) for c in grants.caches)]
        caches = [folder for folder in caches if folder.exists()]
        secrets = [paths.data_dir(), paths.config_file(), repositories_dir(config)]
        secrets += [workspaces_dir(config), *plan.ssh_keys, *toolchain.hidden]

        if plan.new_layer or _home() in mounts.installed:
            (empty := control.with_name("home")).mkdir(exist_ok=True)
            mounts.lend(_home(), empty)
        else:
            mounts.add("--tmpfs", None, _home())
            mounts.in_memory.append(str(_home()))
        mounts.show(self._outside_the_clone(visible))
        for folder in outermost(self._outside_the_clone(caches)):
            mounts.lend(folder, folder)
        for folder in self._outside_the_clone(plan.project.toolchains):
            if folder.name == "node_modules":
                mounts.add("--ro-bind", folder, "/node_modules")  # Node looks above the clone.
        mounts.hide(secrets, self._outside_the_clone([*visible, *caches]))
        for name, file in self._identity(step, control).items():
            mounts.add("--ro-bind-try", file, f"/etc/{name}")

        mounts.add("--bind", clone, self._place)
        own = [path for path in (*visible, *caches) if path.exists()]
        inner = self._over_the_clone(clone, [*own, *mounts.installed])
        for path in inner:
            mounts.lend(path, path if path in own else None)
        mounts.hide(secrets, [path for path in inner if path in own])

        toolchain.link_programs(control / "bin")
        mounts.add("--ro-bind", control, Places.control)
        if step == "agent" or plan.new_layer:
            mounts.add("--ro-bind", plan.workspace.path / "given", Places.given)
        self._in_memory = mounts.in_memory
        return mounts.argv

    def _outside_the_clone(self, among: Iterable[Path]) -> list[Path]:
        return [path for path in among if not path.is_relative_to(self._place)]

    def _over_the_clone(self, clone: Path, among: Iterable[Path]) -> list[Path]:
        """Those that are laid over the clone. What it has of its own stays."""
        inside = (path for path in among if path.is_relative_to(self._place))
        return outermost(path for path in inside if is_free(clone, path.relative_to(self._place)))

    def _online(self, step: Step) -> bool:
        """Whether the config gives it the machine's whole network."""
        return any(grants.network for grants in self.grants(step))

    def _programs(self, step: Step) -> Iterator[Path]:
        yield from self._toolchain.visible
        for grants in self.grants(step):
            for toolchain in grants.toolchains:
                yield from toolchains.with_interpreter(toolchain)
                yield toolchain.resolve()
        if self.plan.new_layer or self._online(step):
            yield from map(Path, _certificates().values())
        if step == "agent" or self.plan.new_layer:
            yield Path(sys.base_prefix).resolve()  # For the bridge.
        if step == "agent" and self.plan.agent:
            yield Path(sys.base_prefix)
            yield from toolchains.with_interpreter(Path(sys.prefix))
            program = self.runner.program_of(self.plan.agent_name, self.plan.agent)
            yield from toolchains.installation_of(Path(program))

    def _identity(self, step: Step, control: Path) -> dict[str, Path]:
        """The files of /etc that name the user and the machine."""
        made = {"passwd": f"agent:x:1000:1000::{_home()}:/bin/sh\n", "group": "agent:x:1000:\n"}
        files = {name: Path("/etc", name) for name in ("hosts", "resolv.conf")}
        if not self._online(step):
            made["hosts"], files = "127.0.0.1 localhost sandbox\n", {}
        for name, text in made.items():
            files[name] = control / name
            files[name].write_text(text)
        return files

    def _way_out(self, step: Step) -> _Handler | None:
        """What a step with no network reaches through the bridge: the proxy, or the gateway."""
        if self.plan.new_layer:
            return partial(proxy.serve, self.runner.config.private_hosts)
        if step != "agent":
            return None
        gateway = urlsplit(self.runner.config.endpoint or "")
        secure = gateway.scheme == "https"
        port = gateway.port or (443 if secure else 80)
        connect = partial(asyncio.open_connection, gateway.hostname, port, ssl=secure or None)
        return partial(forward, connect)


async def _serve(handler: _Handler, control: Path, held: AsyncExitStack) -> None:
    # A socket's path may have only 107 bytes, and the workspace's may have more.
    held.callback(os.close, folder := os.open(control, os.O_RDONLY))
    path = f"/proc/self/fd/{folder}/{_SOCKET}"
    held.callback((await asyncio.start_unix_server(handler, path)).close)


def _home() -> Path:
    """An empty home is at the real one's path, so that tools find the caches that are granted."""
    return Path.home() if Path.home() != Path("/") else Path("/home/agent")


def _certificates() -> dict[str, str]:
    """Where this machine keeps the authorities that it trusts, if it says."""
    return {name: os.environ[name] for name in _CERTIFICATES if os.environ.get(name)}
