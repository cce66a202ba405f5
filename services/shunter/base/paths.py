"""The paths of Shunter's files and folders."""

import errno
import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path

import platformdirs


def config_file() -> Path:
    return _path("SHUNTER_CONFIG", platformdirs.user_config_path("shunter") / "shunter.toml")


def data_dir() -> Path:
    """One system's state."""
    return _path("SHUNTER_DATA_DIR", platformdirs.user_data_path("shunter"))


def cache_dir() -> Path:
    """Downloaded programs and models, which all systems share."""
    return _path("SHUNTER_CACHE_DIR", platformdirs.user_cache_path("shunter"))


def program_dir(cache: Path, package: str) -> Path:
    """Where a package from conda-forge is installed."""
    return cache / "programs" / package.replace(" * ", "-").replace("=", "-").rstrip("*")


def agent_dir(kind: str) -> Path:
    """A coding agent's own environment."""
    return cache_dir() / "agents" / kind


def make_private(folder: Path) -> None:
    """Make a folder that only its owner can enter, or close one that exists. Raises OSError."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    mode = stat.S_IMODE(folder.stat().st_mode)
    if mode & stat.S_ISVTX:  # Closing /tmp would break every other program.
        raise PermissionError(errno.EPERM, "It is shared by all users", str(folder))
    if mode & 0o077:
        folder.chmod(mode & ~0o077)


def make_private_in(parent: Path, folder: Path) -> None:
    """The parent is closed too, unless it is not ours to close, as a volume's root may not be."""
    with suppress(PermissionError):
        make_private(parent)
    make_private(folder)


def open_up(top: Path) -> None:
    """Give the owner back the rights that a sandboxed program may have taken off any folder."""
    top.chmod(top.stat().st_mode | 0o700)
    for folder, subfolders, _ in os.walk(top):
        for path in (Path(folder, name) for name in subfolders):
            if not path.is_symlink():
                path.chmod(path.stat().st_mode | 0o700)


def remove_tree(path: Path) -> None:
    """Remove a file, a link or a folder, if it exists."""
    if path.is_dir() and not path.is_symlink():
        open_up(path)
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _path(variable: str, default: Path) -> Path:
    return Path(os.environ.get(variable) or default).expanduser().absolute()
