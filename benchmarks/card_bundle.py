"""Packs what `scripts/check-gpu` needs on a machine that has a card, a compiler and no network."""

import asyncio
import platform
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from unittest.mock import patch

import httpx
import rattler

from shunter.base.paths import cache_dir
from shunter.local import programs

from .harness import ROOT, say

NAME = "shunter-check-gpu"
PART_BYTES = 50 * 10**6
_UNUSED_PACKAGES = {"boto3", "botocore", "hf-xet", "kubernetes", "litellm", "uv"}
"""The large packages that a system with only local models never imports."""
_UNUSED_SOURCES = {".git", "benches", "build", "docs", "examples", "media", "models", "tests"}
_GLIBC = range(17, 29)


def pack(target: Path, llama_source: Path, python: str) -> None:
    if not (llama_source / "tools" / "server").is_dir():
        sys.exit(f"{llama_source} is no checkout of llama.cpp.")
    if target.exists() and any(target.iterdir()):
        sys.exit(f"{target} is not empty. Name a new folder.")
    target.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        _get_wheels(wheels := Path(scratch, "wheels"), python)
        _get_servers(servers := Path(scratch, "servers"))
        head = ["git", "-C", str(llama_source), "rev-parse", "--short", "HEAD"]
        (commit := Path(scratch, "commit")).write_bytes(
            subprocess.run(head, capture_output=True).stdout or b"unknown"
        )
        say("Packing.")
        with tarfile.open(whole := Path(scratch, "whole"), "w:gz", compresslevel=6) as archive:

            def add(path: Path, name: str) -> None:
                archive.add(path, f"{NAME}/{name}", filter=_without_owner)

            add(wheels, "wheels")
            add(ROOT / "benchmarks", "benchmarks")
            add(Path(__file__).with_name("card_bundle.sh"), "run.sh")
            add(servers, "servers")
            add(commit, "llama-commit")
            for path in llama_source.iterdir():
                if path.name not in _UNUSED_SOURCES:
                    add(path, f"llama.cpp/{path.name}")
        _split(whole, target)
    say(f"Copy the parts, and run: cat part-* | tar -xz && sh {NAME}/run.sh")


def _get_wheels(wheels: Path, python: str) -> None:
    """The locked versions for that Python, with pip, NVML's header and Shunter's own wheel."""
    say(f"Downloading the wheels for Python {python}.")
    uv = shutil.which("uv", path=Path(sys.executable).parent) or "uv"
    resolve = [uv, "pip", "compile", "--quiet", "--no-deps", "--no-annotate", "--no-header"]
    lock = str(ROOT / "requirements" / "run.txt")
    pins = subprocess.check_output([*resolve, "--python-version", python, lock], text=True).split()
    wanted = [pin for pin in pins if re.split("[=[]", pin)[0] not in _UNUSED_PACKAGES]
    machine = platform.machine()
    platforms = [f"manylinux2014_{machine}", *(f"manylinux_2_{n}_{machine}" for n in _GLIBC)]
    pip = [sys.executable, "-m", "pip", "--quiet"]
    download = [*pip, "download", "--no-deps", "--dest", str(wheels)]
    download += ["--python-version", python, *(f"--platform={name}" for name in platforms)]
    subprocess.run([*download, "pip", "nvidia-nvml-dev", *wanted], check=True)
    build = [*pip, "wheel", "--no-deps", "--wheel-dir", str(wheels)]
    subprocess.run([*build, "--no-build-isolation", str(ROOT)], check=True)
    for source in wheels.glob("*.tar.gz"):  # nkeys is plain Python, and publishes no wheel.
        subprocess.run([*build, str(source)], check=True)
        source.unlink()


def _get_servers(servers: Path) -> None:
    """conda's packages, in a folder for each server. An installed one can't be moved."""
    say("Downloading PostgreSQL and Valkey.")
    for package in (programs.POSTGRES, programs.VALKEY):
        (folder := servers / package).mkdir(parents=True)
        for record in asyncio.run(programs.solve(package, cache_dir() / "downloads")):
            reply = httpx.get(record.url, follow_redirects=True, timeout=60).raise_for_status()
            (folder / record.file_name).write_bytes(reply.content)


def install_servers(servers: Path) -> None:
    """Put the bundle's servers where Shunter would install them."""

    async def packed(package: str, downloads: Path) -> list[rattler.RepoDataRecord]:
        files = (servers / package).iterdir()
        return [await rattler.RepoDataRecord.from_package_archive(file) for file in files]

    with patch.object(programs, "solve", packed):
        programs.postgres_bin(say)
        programs.valkey_bin(say)


def _without_owner(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = ""
    return None if "__pycache__" in entry.name else entry


def _split(whole: Path, target: Path) -> None:
    with whole.open("rb") as file:
        for number, data in enumerate(iter(lambda: file.read(PART_BYTES), b"")):
            (part := target / f"part-{number:02}").write_bytes(data)
            print(f"{part}: {len(data) / 10**6:.0f} MB")


if __name__ == "__main__":
    install_servers(ROOT / "servers")
