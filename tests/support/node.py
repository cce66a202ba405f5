"""Packages from npm, installed once into the download cache."""

import os
import subprocess
import tempfile

from shunter.base.digests import digest
from shunter.base.locks import locked
from shunter.base.paths import cache_dir
from shunter.local import programs

from .system import for_downloads


def node_env(home):
    node = programs.installed(cache_dir(), "nodejs=22", print)
    return for_downloads() | {"PATH": f"{node}:{os.environ['PATH']}", "HOME": str(home)}


def node_modules(*packages):
    prefix = cache_dir() / f"npm-{digest(packages)[:12]}"
    prefix.mkdir(parents=True, exist_ok=True)
    with locked(prefix.with_suffix(".lock")), tempfile.TemporaryDirectory() as home:
        if not (done := prefix / "done").exists():
            quiet = ["--no-audit", "--no-fund", "--no-update-notifier", "--ignore-scripts"]
            install = ["npm", "install", *quiet, "--prefix", prefix, *packages]
            subprocess.run(install, env=node_env(home), check=True)
            done.touch()
    return prefix / "node_modules"
