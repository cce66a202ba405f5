"""Runs steps in bubblewrap: only the clone is writable, and only what is listed is visible."""

import asyncio
import os
import shutil
import sys
from asyncio.subprocess import DEVNULL, PIPE, STDOUT
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from shunter.base import paths
from shunter.config.coding import CommandLimits
from shunter.config.root import Config
from shunter.repository.installed import installed_in
from shunter.repository.mirror import repositories_dir
from shunter.repository.workspace import Workspace, is_free, workspaces_dir
from shunter_schemas import Step

from ..decide import broken
from ..inside.bridge import forward
from .base import Places, Plan, Run
from .local import LocalRun, Unsandboxed
from .toolchains import Toolchain, for_checkout, installation_of, with_interpreter

PACKAGE = "bubblewrap=0.11"
_PORT = 41717
_SOCKET = "endpoint.sock"
_INSTALL = "Install bubblewrap; on Linux, `shunter up` and `shunter agent install` do."
_OPT_IN = 'To run agents with no sandbox, set coding.runner = "unsandboxed".'
# As process 1, the step is gone only when all that it started is.
_ISOLATION = [
    *("--unshare-all", "--unshare-user", "--uid", "1000", "--gid", "1000", "--cap-drop", "ALL"),
    *("--die-with-parent", "--new-session", "--as-pid-1", "--hostname", "sandbox"),
    *("--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"),
]
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")
# The rest of /etc may hold secrets, which a worker that runs as root could read.
_ETC = (
    *("alternatives", "ld.so.*", "localtime", "mime.types", "os-release", "nsswitch.conf"),
    *("protocols", "services", "ssl/certs", "ssl/openssl.cnf", "pki/tls/certs", "pki/ca-trust"),
    *("java*", "maven/m2.conf", "python*"),
)


def find_bwrap() -> str | None:
    """The system's comes first, as AppArmor may allow no other."""
    own = paths.program_dir(paths.cache_dir(), PACKAGE) / "bin"
    return shutil.which("bwrap") or shutil.which("bwrap", path=own)


class Bubblewrap(Unsandboxed):
    bwrap = ""
    has_overlays = False

    async def check(self) -> str:
        if not (bwrap := find_bwrap()):
            raise broken("sandbox", f"There is no sandbox. {_INSTALL} {_OPT_IN}")
        bare = [bwrap, *_ISOLATION, *_read_only(_system())]
        if problem := await _complaint(*bare, "true"):
            raise broken("sandbox", f"The sandbox can't start: {problem} {_OPT_IN}")
        overlay = ["--overlay-src", "/usr/bin", "--tmp-overlay", "/tmp/overlay"]
        self.bwrap, self.has_overlays = bwrap, not await _complaint(*bare, *overlay, "true")
        return f"Agents run in {bwrap}."

    async def end(self, workspace: Workspace) -> None:
        """A sandbox ends with its worker."""

    async def _run(self, plan: Plan) -> Run:
        checkout = plan.project.path.resolve() if plan.project.path else None
        own = (_home(), Path("/tmp"), Path("/shunter"), *map(Path, _SYSTEM))
        if checkout is None or any(folder.is_relative_to(checkout) for folder in own):
            return _SandboxedRun(self, plan, Path(Places.clone), Toolchain())
        folders = (await installed_in(checkout)).folders
        toolchain = await asyncio.to_thread(for_checkout, checkout, folders)
        return _SandboxedRun(self, plan, checkout, toolchain)


class _SandboxedRun(LocalRun):
    """The clone is at the checkout's own path, which editable installs and shebangs name."""

    runner: Bubblewrap

    def __init__(self, runner: Bubblewrap, plan: Plan, place: Path, toolchain: Toolchain) -> None:
        super().__init__(runner, plan)
        self._place = place
        self._toolchain = toolchain
        self._overlays: set[str] = set()

    def places(self, step: Step) -> Places:
        endpoint = self.runner.config.endpoint or ""
        return Places(
            endpoint if self._online(step) else f"http://127.0.0.1:{_PORT}",
            str(_home()),
            sys.executable,
            str(self._place),
        )

    async def wrapper(self, step: Step, held: AsyncExitStack) -> Sequence[str]:
        workspace, places = self.plan.workspace, self.places(step)
        control = workspace.control_of(step)
        visible = [*_system(), *self._programs(step)]
        caches = [folder for grants in self.grants(step) for folder in grants.caches]
        inner = self._inside_the_clone(step, [*visible, *caches])
        visible, caches = self._outside_the_clone(visible), self._outside_the_clone(caches)
        argv = [self.runner.bwrap, *_ISOLATION, "--tmpfs", places.home, *_read_only(visible)]
        argv += self._copies_of(caches)
        for folder in self._outside_the_clone(self.plan.project.toolchains):
            if folder.name == "node_modules":
                argv += ["--ro-bind", str(folder), "/node_modules"]  # Node looks above the clone.
        argv += _masks(self.runner.config, self.plan.ssh_keys, [*visible, *caches])
        argv += self._identity(step, control, places.home)
        argv += ["--bind", str(workspace.clone_of(step)), places.clone]
        hidden = [*self.plan.ssh_keys, *self._toolchain.hidden]
        argv += [*self._copies_of(inner), *_masks(self.runner.config, hidden, inner)]
        argv += ["--ro-bind", str(control), places.control]
        if step == "agent":
            argv += ["--ro-bind", str(workspace.path / "given"), places.given]
        argv += ["--remount-ro", "/", "--chdir", "/"]
        if self._online(step):
            return [*argv, "--share-net"]
        if step == "agent":
            await self._serve_endpoint(control, held)
            bridge = [sys.executable, "-I", "-S", f"{places.given}/bridge.py"]
            argv += [*bridge, str(_PORT), f"{places.control}/{_SOCKET}"]
        return argv

    def hard_limits(self, limits: CommandLimits) -> str:
        """In a user namespace, only its own processes count. dash has another letter for them."""
        most = 4 * limits.processes  # Threads count too.
        return f"{super().hard_limits(limits)}; {{ ulimit -u {most} || ulimit -p {most}; }} 2>&-"

    def scratch_folders(self, step: Step) -> Sequence[str]:
        return ("/tmp", "/dev", self.places(step).home, *self._overlays)

    def own_programs(self) -> tuple[Sequence[Path], Mapping[str, str]]:
        return self._toolchain.path, self._toolchain.env

    def _outside_the_clone(self, among: Iterable[Path]) -> list[Path]:
        return [path for path in among if not path.is_relative_to(self._place)]

    def _inside_the_clone(self, step: Step, among: Iterable[Path]) -> list[Path]:
        """Those that are laid over the clone. What it has of its own stays."""
        clone, place = self.plan.workspace.clone_of(step), self._place
        inside = (path for path in among if path.is_relative_to(place))
        return _outermost(path for path in inside if is_free(clone, path.relative_to(place)))

    def _copies_of(self, among: Iterable[Path]) -> list[str]:
        """What a step writes to these folders must never reach the host."""
        argv = []
        for path in among:
            if self.runner.has_overlays and path.is_dir():
                argv += ["--overlay-src", str(path), "--tmp-overlay", str(path)]
                self._overlays.add(str(path))
            else:
                argv += _read_only([path])
        return argv

    def _online(self, step: Step) -> bool:
        return any(grants.network for grants in self.grants(step))

    def _programs(self, step: Step) -> Iterator[Path]:
        yield from self._toolchain.visible
        for grants in self.grants(step):
            for toolchain in grants.toolchains:
                yield from with_interpreter(toolchain)
                yield toolchain.resolve()
        if step == "agent" and self.plan.agent:
            yield Path(sys.base_prefix)
            yield from with_interpreter(Path(sys.prefix))
            program = self.runner.program_of(self.plan.agent_name, self.plan.agent)
            yield from installation_of(Path(program))

    def _identity(self, step: Step, control: Path, home: str) -> list[str]:
        made = {"passwd": f"agent:x:1000:1000::{home}:/bin/sh\n", "group": "agent:x:1000:\n"}
        sources = {name: Path("/etc", name) for name in ("hosts", "resolv.conf")}
        if not self._online(step):
            made["hosts"], sources = "127.0.0.1 localhost sandbox\n", {}
        for name, text in made.items():
            sources[name] = control / name
            sources[name].write_text(text)
        return [w for n, at in sources.items() for w in ("--ro-bind-try", str(at), f"/etc/{n}")]

    async def _serve_endpoint(self, control: Path, held: AsyncExitStack) -> None:
        gateway = urlsplit(self.runner.config.endpoint or "")
        secure = gateway.scheme == "https"
        port = gateway.port or (443 if secure else 80)
        connect = partial(asyncio.open_connection, gateway.hostname, port, ssl=secure or None)
        # A socket's path may have only 107 bytes, and the workspace's may have more.
        held.callback(os.close, folder := os.open(control, os.O_RDONLY))
        path = f"/proc/self/fd/{folder}/{_SOCKET}"
        held.callback((await asyncio.start_unix_server(partial(forward, connect), path)).close)


def _home() -> Path:
    """An empty home is at the real one's path, so that tools find the caches that are granted."""
    return Path.home() if Path.home() != Path("/") else Path("/home/agent")


def _system() -> list[Path]:
    etc = (path for pattern in _ETC for path in Path("/etc").glob(pattern))
    return [*map(Path, _SYSTEM), *etc]


def _read_only(visible: Iterable[Path]) -> list[str]:
    return [w for path in _outermost(visible) for w in ("--ro-bind", str(path), str(path))]


def _outermost(among: Iterable[Path]) -> list[Path]:
    present = {path for path in among if path.exists()}
    return sorted(path for path in present if present.isdisjoint(path.parents))


def _masks(config: Config, secrets: Sequence[Path], visible: Sequence[Path]) -> list[str]:
    """Hide these and Shunter's own files, wherever one of the visible folders holds them."""
    own = [paths.data_dir(), paths.config_file(), repositories_dir(config), workspaces_dir(config)]
    own += secrets
    exposed = (
        folder / secret.relative_to(folder.resolve())
        for folder in visible
        for secret in map(Path.resolve, own)
        if secret.is_relative_to(folder.resolve())
    )
    masks = []
    for path in _outermost(exposed):
        masks += ["--tmpfs", str(path)] if path.is_dir() else ["--dev-bind", os.devnull, str(path)]
    return masks


async def _complaint(*argv: str) -> str | None:
    probe = await asyncio.create_subprocess_exec(
        *argv, env={"PATH": os.defpath}, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT
    )
    said, _ = await probe.communicate()
    return (said.decode(errors="replace").strip() or "It failed.") if probe.returncode else None
