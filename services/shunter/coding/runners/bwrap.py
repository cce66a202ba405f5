"""Finds a `bwrap` that starts on this machine, or says what would let one start."""

import asyncio
import os
import shutil
from asyncio.subprocess import DEVNULL, PIPE, STDOUT
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from shunter.base import paths

from ..decide import broken
from .mounts import Mounts

PACKAGE = "bubblewrap=0.11"
# As process 1, the step is gone only when all that it started is.
ISOLATION = [
    *("--unshare-all", "--unshare-user", "--uid", "1000", "--gid", "1000", "--cap-drop", "ALL"),
    *("--die-with-parent", "--new-session", "--as-pid-1", "--hostname", "sandbox"),
    *("--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"),
]
SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")
# The rest of /etc may hold secrets, which a worker that runs as root could read.
_ETC = (
    *("alternatives", "ld.so.*", "localtime", "mime.types", "os-release", "nsswitch.conf"),
    *("protocols", "services", "ssl/certs", "ssl/openssl.cnf", "pki/tls/certs", "pki/ca-trust"),
    *("java*", "maven/m2.conf", "python*"),
)
APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_INSTALL = "On Linux, `shunter up` installs bubblewrap."
_LOAD_THE_PROFILE = (
    "AppArmor forbids its user namespace. To allow that for bubblewrap alone, run: "
    "shunter doctor --apparmor-profile | sudo tee /etc/apparmor.d/shunter-bwrap "
    "&& sudo apparmor_parser --replace /etc/apparmor.d/shunter-bwrap"
)
_ALLOW_NAMESPACES = "It needs user namespaces, which the kernel or a container may forbid."
_LAST_RESORT = 'Where no sandbox can run, you may set coding.runner = "unsandboxed".'


class Bwrap(NamedTuple):
    path: str
    has_overlays: bool


def candidates() -> list[str]:
    """Shunter's own comes first, as that of most systems is too old for overlays."""
    own = paths.program_dir(paths.cache_dir(), PACKAGE) / "bin"
    return list(filter(None, [shutil.which("bwrap", path=own), shutil.which("bwrap")]))


async def find() -> Bwrap:
    """The best one that starts. Raises a Fault if none does."""
    if not (installed := candidates()):
        raise broken("sandbox", f"There is no sandbox. {_INSTALL} {_LAST_RESORT}")
    system = Mounts()
    system.show(system_folders())
    overlay = ["--overlay-src", "/usr/bin", "--tmp-overlay", "/tmp/overlay"]
    for options in (overlay, []):
        for path in installed:
            if not (problem := await _complaint(path, *ISOLATION, *system.argv, *options, "true")):
                return Bwrap(path, has_overlays=bool(options))
    fix = _LOAD_THE_PROFILE if _apparmor_restricts() else f"{_ALLOW_NAMESPACES} {_LAST_RESORT}"
    raise broken("sandbox", f"The sandbox can't start: {problem}\n{fix}")


def apparmor_profile(program: str) -> str:
    template = (files(__package__) / "bwrap.apparmor").read_text("utf-8")
    return template.replace("PROGRAM", os.path.realpath(program))


def system_folders() -> list[Path]:
    etc = (path for pattern in _ETC for path in Path("/etc").glob(pattern))
    return [*map(Path, SYSTEM), *etc]


def _apparmor_restricts() -> bool:
    return APPARMOR_SWITCH.exists() and APPARMOR_SWITCH.read_text().strip() == "1"


async def _complaint(*argv: str) -> str | None:
    probe = await asyncio.create_subprocess_exec(
        *argv, env={"PATH": os.defpath}, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT
    )
    said, _ = await probe.communicate()
    return (said.decode(errors="replace").strip() or "It failed.") if probe.returncode else None
