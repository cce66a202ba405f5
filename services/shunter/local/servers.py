"""Private NATS, PostgreSQL and Valkey servers: on loopback, each with a password."""

import json
import os
import pwd
import re
import shutil
import signal
import socket
import subprocess
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shunter.base.errors import SetupError
from shunter.config.root import DEFAULT_CLIENT

from . import programs
from .accounts import NatsUser, accounts
from .folder import Folder
from .supervisor import Program

# After one write has failed, as on a full disk, a stream refuses all others until a restart.
_NATS_WRITE_ERROR = re.compile(
    rb"(?m)^\[\d+\] \S+ \S+ \[ERR\] "
    rb"JetStream (failed to store a msg .*(no space left|quota exceeded)|out of .*DISABLED)"
)


@dataclass(frozen=True)
class Server:
    program: Program
    url: str
    submit_url: str | None = None


def nats(folder: Folder, say: Callable[[str], None]) -> Server:
    port = folder.port("nats")
    password, submitter = folder.secret("secrets/nats"), folder.secret("secrets/nats-submit")
    argv: list[str | Path] = [programs.nats_server(), "-c", write_nats_config(folder, port)]
    return Server(
        Program("nats", argv, lambda: listens(port), needs_restart=_NATS_WRITE_ERROR),
        url=f"nats://shunter:{password}@127.0.0.1:{port}",
        submit_url=f"nats://{DEFAULT_CLIENT}:{submitter}@127.0.0.1:{port}",
    )


def password_file(client: str) -> str:
    """A client has a NATS user while the data folder has this file."""
    return f"nats-clients/{client}.password"


def approver_file(client: str) -> str:
    """That user may answer approvals while the data folder has this file."""
    return f"nats-clients/{client}.approves"


def write_nats_config(folder: Folder, port: int) -> Path:
    own = folder.secret("secrets/nats"), folder.secret("secrets/nats-submit")
    names = sorted(file.stem for file in folder.path.glob(password_file("*")))
    clients = {name: folder.secret(password_file(name)) for name in names}
    approvers = [file.stem for file in folder.path.glob(approver_file("*"))]
    config = nats_config(f"127.0.0.1:{port}", folder.path / "nats", *own, clients, approvers)
    return folder.write("nats.conf", config)


def nats_config(
    listen: str,
    store: Path,
    password: str,
    submitter: str,
    clients: Mapping[str, str] | None = None,
    approvers: Collection[str] = (),
) -> str:
    outsiders = [NatsUser(DEFAULT_CLIENT, f'"{submitter}"', submit_only=True)]
    outsiders += [
        NatsUser(name, f'"{secret}"', approves=name in approvers)
        for name, secret in (clients or {}).items()
    ]
    return f"""
        listen: "{listen}"
        # Above Shunter's limit of 8 MB, so that a body at that limit has room for its headers.
        max_payload: 9MB
        jetstream {{
          store_dir: {json.dumps(str(store), ensure_ascii=False)}
          max_file_store: 1TB
          # By default a power cut would lose two minutes of acknowledged writes.
          sync_interval: always
        }}
    """ + accounts(f'"{password}"', outsiders)


def postgres(folder: Folder, say: Callable[[str], None]) -> Server:
    binaries = programs.postgres_bin(say)
    port, password = folder.port("postgres"), folder.secret("secrets/postgres")
    home = folder.path / "postgres"
    home.mkdir(mode=0o700, exist_ok=True)
    reach, options = _as_unprivileged(home)
    if not (home / "data").exists():
        _init_postgres(binaries, home, reach, password, options)
    _drop_a_zombies_lock(home / "data" / "postmaster.pid")

    def is_ready() -> bool:
        probe: list[str | Path] = [binaries / "pg_isready", "-q", "-h", "127.0.0.1"]
        return subprocess.run([*probe, "-p", str(port), "-U", "shunter"], env={}).returncode == 0

    argv: list[str | Path] = [binaries / "postgres", "-D", f"{reach}/data", "-p", str(port)]
    argv += ["-h", "127.0.0.1", "-k", ""]
    argv += ["-c", "default_toast_compression=lz4"]  # Most rows are prompts, and pglz is slow.
    # On SIGTERM it would wait for its clients to leave.
    program = Program("postgres", argv, is_ready, stop_signal=signal.SIGINT, options=options)
    return Server(program, f"postgresql://shunter:{password}@127.0.0.1:{port}/postgres")


def redis(folder: Folder, say: Callable[[str], None]) -> Server:
    port, password = folder.port("redis"), folder.secret("secrets/redis")
    config = f'bind 127.0.0.1\nport {port}\nrequirepass {password}\nsave ""\nappendonly no\n'
    argv = [programs.valkey_bin(say) / "valkey-server", folder.write("valkey.conf", config)]
    program = Program("redis", argv, lambda: listens(port), options={"cwd": folder.path})
    return Server(program, f"redis://:{password}@127.0.0.1:{port}/0")


SERVERS = {"nats_url": nats, "postgres_url": postgres, "redis_url": redis}
"""The server that stands in for each config key."""


def _drop_a_zombies_lock(lock: Path) -> None:
    """PostgreSQL takes a server that was killed, and that nobody has reaped yet, to be running."""
    with suppress(OSError, ValueError):
        pid = int(lock.read_text().partition("\n")[0])
        if "State:\tZ" in Path(f"/proc/{pid}/status").read_text():
            lock.unlink()


def _as_unprivileged(home: Path) -> tuple[str, dict[str, Any]]:
    """The path by which PostgreSQL reaches its folder, and the Popen arguments that go with it."""
    if os.geteuid() != 0:
        return str(home), {}
    # It refuses to run as root, and `nobody` can't pass through root's private folders. An open
    # descriptor leads straight to the one folder that is its own.
    nobody = pwd.getpwnam("nobody")
    os.chown(home, nobody.pw_uid, nobody.pw_gid)
    descriptor = os.open(home, os.O_RDONLY | os.O_DIRECTORY)
    identity = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
    return f"/proc/self/fd/{descriptor}", {**identity, "pass_fds": [descriptor], "cwd": "/"}


def _init_postgres(
    binaries: Path, home: Path, reach: str, password: str, options: dict[str, Any]
) -> None:
    # Under another name until it is whole, so that an interrupted start leaves nothing broken.
    shutil.rmtree(home / "new", ignore_errors=True)
    password_file = home / "password"
    password_file.write_text(password)
    password_file.chmod(0o644)  # Its folder is private.
    argv: list[str | Path] = [binaries / "initdb", "-D", f"{reach}/new", "-U", "shunter"]
    argv += ["--auth=scram-sha-256", f"--pwfile={reach}/password", "-E", "UTF8", "--no-locale"]
    done = subprocess.run(argv, env={}, capture_output=True, text=True, **options)
    password_file.unlink()
    if done.returncode:
        raise SetupError(f"Can't create a PostgreSQL database in {home}: {done.stderr.strip()}")
    (home / "new").rename(home / "data")


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
