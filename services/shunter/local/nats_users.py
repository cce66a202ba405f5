"""Gives a client a user on the private NATS server, or takes it away, while the server runs."""

import asyncio
import os
import signal
from collections.abc import Mapping
from contextlib import suppress
from pathlib import PurePath
from typing import Literal, TypeAlias
from urllib.parse import urlsplit

import nats
from nats import errors

from shunter.base.errors import SetupError
from shunter.base.locks import locked
from shunter.bus import connection, subjects

from .accounts import user_of
from .folder import Folder
from .servers import approver_file, password_file, write_nats_config

_Standing: TypeAlias = Literal["refused", "admitted", "served"]

_RELOAD_SECONDS = 10
_USER_FILES = (password_file("*"), approver_file("*"), "secrets/nats-submit", "ports/nats")


def grant(folder: Folder, client: str, *, approve: bool = False) -> str:
    """The URL of the client's user. That, and its right to approve, last until it is revoked."""
    with locked(folder.path / "nats.lock"):
        port, pid = _server(folder)
        url = _url(folder, client, port)
        if approve:
            folder.write(approver_file(client), "")
        write_nats_config(folder, port)
        asyncio.run(_reload(pid, client, url, until="served"))
    return url


def revoke(folder: Folder, client: str) -> bool:
    """False if the client has no user. The server drops its connections."""
    if not (password := folder.path / password_file(client)).exists():
        return False
    with locked(folder.path / "nats.lock"):
        port, pid = _server(folder)
        url = _url(folder, client, port)
        password.unlink()
        (folder.path / approver_file(client)).unlink(missing_ok=True)
        write_nats_config(folder, port)
        asyncio.run(_reload(pid, client, url, until="refused"))
    return True


def user_files(folder: Folder) -> dict[str, str]:
    """The files that the outside users' URLs are made of, by their names."""
    found = (file for pattern in _USER_FILES for file in folder.path.glob(pattern))
    return {str(file.relative_to(folder.path)): file.read_text("utf-8") for file in found}


def restore_users(folder: Folder, files: Mapping[str, str]) -> list[str]:
    """The server has them from its next start. Gives the clients that have a user again."""
    for name, text in files.items():
        if name.count("/") == 1 and any(map(PurePath(name).match, _USER_FILES)):
            folder.write(name, text)
    return sorted(file.stem for file in folder.path.glob(password_file("*")))


def _server(folder: Folder) -> tuple[int, int]:
    """Its port and its process."""
    if (running := folder.running()) and (port := urlsplit(running.status.submit_url or "").port):
        return port, next(each.pid for each in running.status.processes if each.name == "nats")
    raise SetupError(
        f"No private NATS server is running in {folder.path}. For a server of your own, "
        "`shunter client nats-config` prints the accounts."
    )


def _url(folder: Folder, client: str, port: int) -> str:
    password = folder.secret(password_file(client))
    return f"nats://{user_of(client)}:{password}@127.0.0.1:{port}"


async def _reload(pid: int, client: str, url: str, until: _Standing) -> None:
    """nats-server 2.15 admits a new account at one reload, and serves its import at the next."""
    reloaded_at = None
    with suppress(ProcessLookupError):  # For a user who is served already, and gets a new right.
        os.kill(pid, signal.SIGHUP)
    try:
        async with asyncio.timeout(_RELOAD_SECONDS):
            while (standing := await _standing(client, url)) != until:
                if standing != reloaded_at:
                    reloaded_at = standing
                    with suppress(ProcessLookupError):  # Its successor reads the file.
                        os.kill(pid, signal.SIGHUP)
                await asyncio.sleep(0.05)
    except TimeoutError:
        raise SetupError("NATS did not take the change. See nats.log among the logs.") from None


async def _standing(client: str, url: str) -> _Standing:
    async def expected(_: Exception) -> None: ...

    try:
        nc = await nats.connect(url, allow_reconnect=False, error_cb=expected)
    except (errors.Error, OSError):
        return "refused"
    try:  # The inbox answers this, and stores nothing.
        await nc.request(subjects.submit(client), headers={"Nats-Expected-Stream": "none"})
    except errors.Error:
        return "admitted"
    finally:
        await connection.close(nc)
    return "served"
