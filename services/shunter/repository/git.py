"""Runs git, with none of this process's secrets and no more output than a result may hold."""

import asyncio
import os
import signal
import subprocess
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryFile
from threading import Thread

from cachetools import LRUCache

from shunter_schemas.limits import MAX_TOOL_RESULT_BYTES

_NO_CONFIG = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
_IDENTITY = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "Shunter"), ("EMAIL", "shunter@localhost"))
}
ISOLATED = _NO_CONFIG | _IDENTITY
"""With no config, a file in the repository can't name a filter, a driver or a hook to run."""

_READ_ONLY = [
    *("--no-pager", "--no-optional-locks"),
    *("-c", "core.fsmonitor=false", "-c", "core.quotepath=false"),
    *("-c", "diff.autoRefreshIndex=false", "-c", f"core.hooksPath={os.devnull}"),
]


_Marker = tuple[Path, int, int]
"""Where a `.git` is, its inode and its owner."""
_PLACES = LRUCache[tuple[Path, _Marker], str](1000)
"""Each folder's place in its checkout. To ask git costs as much as all else that a goal does."""


class GitError(Exception):
    def __init__(self, message: str, output: str = "", status: int | None = None) -> None:
        super().__init__(message)
        self.output = output
        self.status = status


class TooMuchOutput(GitError):
    pass


async def git(folder: Path, *arguments: str | Path, env: Mapping[str, str] = ISOLATED) -> str:
    return (await git_bytes(folder, *arguments, env=env)).decode(errors="replace")


async def git_bytes(
    folder: Path, *arguments: str | Path, env: Mapping[str, str] = ISOLATED, stdin: bytes = b""
) -> bytes:
    loop, reader = asyncio.get_running_loop(), asyncio.StreamReader()
    with TemporaryFile() as given, TemporaryFile() as complaint:
        given.write(stdin)
        given.seek(0)
        # uvloop's own processes begin with a fork of this large one, which costs ten times as much.
        process = subprocess.Popen(  # noqa: ASYNC220
            ["git", *arguments],
            cwd=folder, env={"PATH": os.environ.get("PATH", os.defpath), **env},
            stdin=given, stdout=subprocess.PIPE, stderr=complaint, start_new_session=True,
        )  # fmt: skip
        try:
            protocol = asyncio.StreamReaderProtocol(reader)
            with closing((await loop.connect_read_pipe(lambda: protocol, process.stdout))[0]):
                output = await _limited(reader)
            if process.poll() is None:
                await asyncio.to_thread(process.wait)
        finally:
            if process.poll() is None:
                with suppress(ProcessLookupError):  # On SIGTERM git removes its lock files.
                    os.killpg(process.pid, signal.SIGTERM)
                Thread(target=process.wait, daemon=True).start()
        if process.returncode:
            complaint.seek(0)
            cause = complaint.read().decode(errors="replace").strip()
            said = output.decode(errors="replace")
            raise GitError(f"git failed: {cause}", said, process.returncode)
    return output


async def _limited(reader: asyncio.StreamReader) -> bytes:
    output = bytearray()
    while chunk := await reader.read(1 << 16):
        output += chunk
        if len(output) > MAX_TOOL_RESULT_BYTES:
            message = "The result is larger than the limit of 16 MB. Narrow it by path."
            raise TooMuchOutput(message, output.decode(errors="replace"))
    return bytes(output)


async def read_only(
    folder: Path, *arguments: str, stdin: bytes = b"", env: Mapping[str, str] | None = None
) -> bytes:
    """For a user's own checkout: with their config, but no locks, no hooks and no pager."""
    home = {name: os.environ[name] for name in ("HOME", "XDG_CONFIG_HOME") if name in os.environ}
    return await git_bytes(
        folder, *_READ_ONLY, *arguments, env={**home, **(env or {})}, stdin=stdin
    )


def listing_of(names: Iterable[str]) -> bytes:
    """The input for `-z --stdin`."""
    return b"".join(os.fsencode(name) + b"\0" for name in names)


def names_in(listing: bytes) -> list[str]:
    """The paths in the output of `-z`. They need not be UTF-8."""
    return [os.fsdecode(name) for name in listing.split(b"\0") if name]


def pathspecs(path: str, without: Iterable[str] = ()) -> list[str]:
    """The end of a command line that names this path, in which no character is a wildcard."""
    return ["--", f":(literal){path}", *(f":(literal,exclude){name}" for name in without)]


async def place_in_repository(folder: Path) -> str | None:
    """The folder's path from the top of its checkout; None if it is in none."""
    if (marker := _nearest_marker(folder)) is None:
        return None
    if (folder, marker) in _PLACES:
        return _PLACES[folder, marker]
    try:
        answer = await read_only(folder, "rev-parse", "--is-inside-work-tree", "--show-prefix")
    except (GitError, FileNotFoundError):
        return None
    inside, _, place = os.fsdecode(answer).partition("\n")
    if inside != "true":
        return None
    return _PLACES.setdefault((folder, marker), place.rstrip("\n"))


async def has_commits_of_its_own(folder: Path) -> bool:
    """Whether it is the top of a checkout that has a commit."""
    if await place_in_repository(folder) != "":
        return False
    try:
        return bool(await read_only(folder, "rev-parse", "--verify", "--quiet", "HEAD"))
    except GitError:
        return False


def _nearest_marker(folder: Path) -> _Marker | None:
    for place in (folder, *folder.parents):
        if os.access(f"{place}/.git", os.F_OK):  # Far quicker than a `stat` that fails.
            with suppress(OSError):
                about = (place / ".git").stat()
                return place, about.st_ino, about.st_uid
    return None
