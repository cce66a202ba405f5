"""The programs that a project's own commands use, found with no settings."""

import base64
import hashlib
import os
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import platformdirs

from .local import is_environment

INSTALL_NOTHING = {"UV_NO_SYNC": "1", "pnpm_config_verify_deps_before_run": "false"}
"""`uv run` and `pnpm run` would first bring the dependencies up to date, from the network."""

_ACTIVATE = ("activate", "activate.csh", "activate.fish", "postactivate")
_VERSION = re.compile(r"v?\d+\.\d+\.\d+")
_MANAGERS = {
    "uv.lock": "uv",
    "poetry.lock": "poetry",
    "pdm.lock": "pdm",
    "pnpm-lock.yaml": "pnpm",
    "yarn.lock": "yarn",
    "bun.lock": "bun",
}


@dataclass
class Toolchain:
    visible: list[Path] = field(default_factory=list)
    """What a sandbox must show."""
    caches: list[Path] = field(default_factory=list)
    """The same, for the folders to which programs write."""
    hidden: list[Path] = field(default_factory=list)
    """The files in those folders into which people put credentials."""
    path: list[Path] = field(default_factory=list)
    programs: dict[str, Path] = field(default_factory=dict)
    """Those that are shown without the folder that has them on PATH."""
    env: dict[str, str] = field(default_factory=dict)

    def add_environment(self, folder: Path) -> None:
        self.visible += with_interpreter(folder)
        self.caches.append(folder)
        self.hidden += [folder / "pip.conf", *(folder / "bin" / name for name in _ACTIVATE)]

    def add_installation(self, prefix: Path) -> None:
        self.visible.append(prefix)
        self.hidden.append(prefix / "etc" / "npmrc")
        self.path.append(prefix / "bin")

    def link_programs(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        for name, program in self.programs.items():
            (folder / name).unlink(missing_ok=True)
            (folder / name).symlink_to(program)


def for_project(clone: Path, place: Path, installed: Iterable[Path]) -> Toolchain:
    """For a clone that is mounted at `place`, where the checkout has these folders of dependencies.

    A model may have written the clone's files, so they only choose among the user's installations.
    """
    found = Toolchain()
    for folder in installed:
        if not is_environment(folder):
            found.caches.append(folder)
            continue
        found.add_environment(folder)
        if folder.parent == place:
            found.path.append(folder / "bin")
    if not found.path:
        _add_python(found, clone, place)
    _add_node(found, clone)
    if (clone / "Cargo.toml").exists():
        _add_rust(found)
    if (clone / "go.mod").exists() and (go := _program("go")):
        found.add_installation(go.parent.parent)
        found.caches += [Path.home() / "go/pkg/mod", platformdirs.user_cache_path("go-build")]
    for lock_file, name in _MANAGERS.items():
        if (clone / lock_file).exists() and (program := _program(name)):
            found.visible += installation_of(program)
            found.programs[name] = program
    return found


def _add_python(found: Toolchain, clone: Path, place: Path) -> None:
    """For a project that has no environment in its folder: Poetry's, or pyenv's Python."""
    pyenv = _folder("PYENV_ROOT", Path.home() / ".pyenv")
    wanted = _first_word(clone / ".python-version") or _first_word(pyenv / "version")
    if environment := _poetry_environment(place):
        found.env["VIRTUAL_ENV"] = str(environment)
    elif (environment := _newest(pyenv / "versions", wanted)) is None:
        return
    found.add_environment(environment.resolve())
    found.path.append(environment.resolve() / "bin")


def _poetry_environment(project: Path) -> Path | None:
    """Poetry names it NAME-HASH-pyX.Y, with a hash of the project's path."""
    cache = _folder("POETRY_CACHE_DIR", platformdirs.user_cache_path("pypoetry"))
    hashed = base64.urlsafe_b64encode(hashlib.sha256(os.fsencode(project)).digest()).decode()[:8]
    found = _folder("POETRY_VIRTUALENVS_PATH", cache / "virtualenvs").glob(f"*-{hashed}-py*")
    return max(found, key=lambda folder: folder.stat().st_mtime, default=None)


def _add_node(found: Toolchain, clone: Path) -> None:
    nvm = _folder("NVM_DIR", Path.home() / ".nvm")
    versions = nvm / "versions" / "node"
    wanted = _first_word(clone / ".nvmrc") or _first_word(clone / ".node-version")
    on_path = _program("node")
    if prefix := _newest(versions, wanted):
        found.add_installation(prefix)
    # nvm and its like keep each Node in a folder of its own, which is named by its version.
    elif on_path and _VERSION.fullmatch(on_path.parent.parent.name):
        found.add_installation(on_path.parent.parent)
    elif prefix := _newest(versions, _first_word(nvm / "alias" / "default")):
        found.add_installation(prefix)
    if (clone / "pnpm-lock.yaml").exists() or (clone / "yarn.lock").exists():
        found.caches.append(_folder("COREPACK_HOME", platformdirs.user_cache_path("node/corepack")))
    if (clone / "pnpm-lock.yaml").exists():
        pnpm = _folder("PNPM_HOME", platformdirs.user_data_path("pnpm"))
        found.caches.append(pnpm)
        # It would choose a new store, as the clone is on another mount, and then refuse to add.
        found.env["PNPM_HOME"] = str(pnpm)
        found.env |= {f"{tool}_config_store_dir": str(pnpm / "store") for tool in ("npm", "pnpm")}


def _add_rust(found: Toolchain) -> None:
    """Cargo's home also holds its tokens, so only some of its folders are shown."""
    cargo = _folder("CARGO_HOME", Path.home() / ".cargo")
    rustup = _folder("RUSTUP_HOME", Path.home() / ".rustup")
    found.visible.append(cargo / "bin")
    found.path.append(cargo / "bin")
    found.caches += [cargo / "registry", cargo / "git", rustup]
    found.env |= {"CARGO_HOME": str(cargo), "RUSTUP_HOME": str(rustup)}


def _newest(versions: Path, wanted: str | None) -> Path | None:
    """The installation that a version such as 3.12 or v20 stands for."""
    if not (wanted and versions.is_dir()):
        return None
    start = "" if wanted in ("node", "stable", "lts/*") else f"{wanted.removeprefix('v')}."
    matching = [p for p in versions.iterdir() if f"{p.name.removeprefix('v')}.".startswith(start)]
    return max(matching, key=lambda p: [*map(int, re.findall(r"\d+", p.name))], default=None)


def _first_word(file: Path) -> str | None:
    with suppress(OSError):
        if file.is_file():
            with file.open(encoding="utf-8-sig", errors="replace") as text:
                return next(iter(text.read(200).split()), None)
    return None


def _folder(variable: str, default: Path) -> Path:
    return Path(os.environ.get(variable) or default)


def _program(name: str) -> Path | None:
    """A service's PATH lacks the folder into which most installers put programs."""
    found = shutil.which(name) or shutil.which(name, path=Path.home() / ".local" / "bin")
    return Path(found).resolve() if found else None


def installation_of(program: Path) -> list[Path]:
    """The folders that a program needs beside itself."""
    if is_environment(root := program.parent.parent):
        return with_interpreter(root)
    if "node_modules" in program.parts:
        return [Path(*program.parts[: program.parts.index("node_modules") + 1])]
    return [program]


def with_interpreter(folder: Path) -> list[Path]:
    """A virtual environment's Python is a link to one elsewhere."""
    if not (settings := folder / "pyvenv.cfg").exists():
        return [folder]
    homes = [*map(Path, re.findall(r"(?m)^home = (.+)$", settings.read_text("utf-8")))]
    real = (folder / "bin" / "python").resolve()
    # Only an installation is shown whole: the home may be ~/.local/bin, with a link in it.
    prefixes = {each.parent for each in (real.parent, *homes)} - {Path("/")}
    installations = [each for each in prefixes if any(each.glob("lib*/python3*/os.py"))]
    links = (python for home in homes for python in home.glob("python3*"))
    return [folder, *installations, *(link for link in links if link.resolve() == real)]
