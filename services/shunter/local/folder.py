"""A system's data folder: its passwords and ports, and the record of what is running."""

import os
import random
import secrets
import socket
import tempfile
from contextlib import AbstractContextManager
from datetime import datetime
from pathlib import Path

from pydantic import BaseModel

from shunter.base.errors import SetupError
from shunter.base.locks import locked
from shunter.base.paths import data_dir, make_private
from shunter.config.loading import ConfigFile, load_config
from shunter.config.root import Config
from shunter_schemas import Json

# Below the ports that the system gives to outgoing connections, so that none of those takes the
# port of a server while it restarts.
_PORTS = range(15000, 32000)


class Process(BaseModel):
    name: str
    pid: int


class Status(BaseModel):
    """The output of `shunter status`."""

    url: str | None
    submit_url: str | None
    nats_url: str | None
    postgres_url: str | None
    redis_url: str | None
    processes: list[Process] = []


class Generation(BaseModel):
    """A config that the system runs on, or is about to."""

    number: int
    file: ConfigFile
    defaults: Json
    """What local mode supplied: its servers, the token, and a model that it chose."""

    def load(self) -> Config:
        return load_config(self.defaults, self.file)


class Running(BaseModel):
    """The supervisor's record of the running system, for the other commands."""

    status: Status
    config: Generation
    next_config: Generation | None = None
    """Set during a reload."""
    supervisor: int | None = None
    """The process that reloads on SIGHUP. None if one command has started the system."""
    reloads: int = 0
    reload_error: str | None = None
    """How many reloads have ended, and why the latest was refused."""
    health: dict[str, str] = {}
    """The URL of each worker's health routes."""
    ready: bool = False
    read_only: bool = False
    """It was started for a moment, for one command, and runs no task."""
    since: datetime | None = None
    """Set if it was started for one command's task, and leaves older tasks alone: when it was."""

    @property
    def defaults(self) -> Json:
        return self.config.defaults


class Folder:
    def __init__(self, path: Path | None = None) -> None:
        self.path = path or data_dir()
        self.logs = self.path / "logs"
        self._given_out: set[int] = set()

    @property
    def exists(self) -> bool:
        """Whether a system has ever run here."""
        return (self.path / "running.lock").exists()

    def create(self) -> None:
        try:
            make_private(self.path)
            self.logs.mkdir(mode=0o700, exist_ok=True)
        except OSError as error:
            raise SetupError(
                f"Can't use {self.path} for data: {error.strerror}. Set SHUNTER_DATA_DIR."
            ) from None

    def write(self, name: str, text: str) -> Path:
        """Replace a file at once, with one that only its owner can read."""
        path = self.path / name
        path.parent.mkdir(mode=0o700, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(dir=path.parent)
        try:
            with os.fdopen(descriptor, "w", encoding="utf-8") as new:
                new.write(text)
                new.flush()
                os.fsync(descriptor)
            return Path(draft).replace(path)
        finally:
            Path(draft).unlink(missing_ok=True)

    def secret(self, name: str) -> str:
        """A password or token, made on first use."""
        path = self.path / name
        if not path.exists():
            self.write(name, secrets.token_hex(24))
        return path.read_text(encoding="utf-8").strip()

    def port(self, name: str | None) -> int:
        """A free port: the one that `name` had last time, if it can be."""
        path = self.path / "ports" / str(name)
        wanted = [int(path.read_text())] if name and path.exists() else []
        for port in (*wanted, *random.sample(_PORTS, 200)):
            if port not in self._given_out and is_free("127.0.0.1", port):
                self._given_out.add(port)
                if name and port not in wanted:
                    self.write(f"ports/{name}", str(port))
                return port
        raise SetupError(f"No port from {_PORTS.start} to {_PORTS.stop} is free.")

    def publish(self, running: Running | None) -> None:
        if running:
            self.write("system.json", running.model_dump_json())
        else:
            (self.path / "system.json").unlink(missing_ok=True)

    def starting(self, *, shared: bool = False) -> AbstractContextManager[bool]:
        """A lock that the supervisor holds until its workers are ready."""
        return locked(self.path / "starting.lock", shared=shared)

    def supervised(self) -> bool:
        """Whether a supervisor is alive, though it may still be starting."""
        if not self.exists:
            return False
        with locked(self.path / "running.lock", shared=True, wait=False) as free:
            return not free

    def running(self) -> Running | None:
        try:
            record = (self.path / "system.json").read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None
        return Running.model_validate_json(record) if self.supervised() else None


def is_free(host: str, port: int) -> bool:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host, port), family=family).close()
    except OSError:
        return False
    return True
