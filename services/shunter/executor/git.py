"""Runs git for reading: no locks, no hooks, no pager, and no more output than a result may hold."""

import asyncio
import os
from asyncio.subprocess import DEVNULL, PIPE
from pathlib import Path

from shunter_schemas.limits import MAX_TOOL_RESULT_BYTES

from .tools import ToolError

_READ_ONLY = [
    *("--no-pager", "--no-optional-locks", "--literal-pathspecs"),
    *("-c", "core.fsmonitor=false", "-c", "core.quotepath=false"),
    *("-c", "diff.autoRefreshIndex=false"),
]


async def git(folder: Path, *arguments: str) -> str:
    environment = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}
    process = await asyncio.create_subprocess_exec(
        "git", *_READ_ONLY, *arguments,
        cwd=folder, env=environment, stdin=DEVNULL, stdout=PIPE, stderr=PIPE,
    )  # fmt: skip
    assert process.stdout
    assert process.stderr
    complaint = asyncio.create_task(process.stderr.read())
    try:
        output = bytearray()
        while chunk := await process.stdout.read(1 << 16):
            output += chunk
            if len(output) > MAX_TOOL_RESULT_BYTES:
                raise ToolError("The result is larger than the limit of 16 MB. Narrow it by path.")
        if await process.wait():
            raise ToolError(f"git failed: {(await complaint).decode(errors='replace').strip()}")
        return output.decode(errors="replace")
    finally:
        complaint.cancel()
        if process.returncode is None:
            process.kill()


async def is_repository(folder: Path) -> bool:
    try:
        return await git(folder, "rev-parse", "--is-inside-work-tree") == "true\n"
    except (ToolError, FileNotFoundError):
        return False
