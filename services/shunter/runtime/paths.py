"""Where Shunter keeps its files."""

import os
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
    return cache / "programs" / package.replace("=", "-")


def agent_dir(kind: str) -> Path:
    """A coding agent's own environment."""
    return cache_dir() / "agents" / kind


def _path(variable: str, default: Path) -> Path:
    return Path(os.environ.get(variable) or default).expanduser().absolute()
