"""What a run may stand on in place of local mode's own: a NATS cluster, and a small disk."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from shunter.local import programs
from shunter.local.folder import Folder
from shunter.local.servers import listens
from shunter.local.supervisor import Program, Supervisor

from ..harness import say

_NODES = ("n1", "n2", "n3")


@contextmanager
def nats_cluster() -> Iterator[tuple[Supervisor, str]]:
    """Three servers, which start again when they are killed. Gives their `nats_url` too."""
    with TemporaryDirectory(prefix="shunter-") as scratch:
        (folder := Folder(Path(scratch))).create()
        ports = {name: folder.port(name) for name in _NODES}
        routes = {name: f"nats://127.0.0.1:{folder.port(f'{name}-route')}" for name in _NODES}

        def node(name: str) -> Program:
            argv: list[str | Path] = [programs.nats_server(), "-js", "-sd", folder.path / name]
            argv += ["-n", name, "-a", "127.0.0.1", "-p", str(ports[name])]
            argv += ["--cluster_name", "chaos", "--cluster", routes[name]]
            argv += ["--routes", ",".join(routes.values())]
            return Program(name, argv, partial(listens, ports[name]))

        with Supervisor(folder.logs, say) as supervisor:
            for child in supervisor.start([*map(node, _NODES)]):
                assert child.wait_until_ready(60), child.last_words()
            supervisor.keep_alive(on_restart=lambda: None)
            yield supervisor, ",".join(f"nats://127.0.0.1:{port}" for port in ports.values())


@contextmanager
def small_disk(megabytes: int) -> Iterator[Path]:
    """A tmpfs, which only root can mount."""
    with TemporaryDirectory(prefix="shunter-") as folder:
        size = f"size={megabytes}m,mode=700"
        subprocess.run(["mount", "-t", "tmpfs", "-o", size, "tmpfs", folder], check=True)
        try:
            yield Path(folder)
        finally:
            subprocess.run(["umount", "--lazy", folder], check=True)
