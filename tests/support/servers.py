"""Real servers: local mode's own, or with --containers the official images."""

import asyncio
import uuid
from pathlib import Path

import asyncpg
import nats
import pytest

from shunter.bus import connection, streams
from shunter.bus.log import Log
from shunter.config.root import Config
from shunter.local import programs, servers
from shunter.local.folder import Folder
from shunter.local.supervisor import Child, Program

from .waiting import wait_for


class Local:
    def __init__(self, server, folder):
        self.url, self.submit_url = server.url, server.submit_url
        self._child = Child(server.program, folder.logs)
        assert self._child.wait_until_ready(60)

    def start(self):
        self._child.start()
        assert self._child.wait_until_ready(60)

    def stop(self):
        self._child.ask_to_stop()
        self._child.finish()

    def kill(self):
        self._child.process.kill()
        self._child.finish()

    def signal(self, number):
        self._child.process.send_signal(number)

    remove = stop


class Container:
    def __init__(self, image, command, port, inner_port, ready_line, url, submit_url=None, **env):
        from testcontainers.core.container import DockerContainer

        self.url, self.submit_url, self._ready_line = url, submit_url, ready_line
        self._container = DockerContainer(image, command=command, env=env)
        # A fixed port survives a restart.
        self._container.ports[f"{inner_port}/tcp"] = ("127.0.0.1", port)
        self._docker = self._container.start().get_wrapped_container()
        self._wait(0)

    def start(self):
        before = self._docker.logs().count(self._ready_line)
        self._docker.start()
        self._wait(before)

    def stop(self):
        self._docker.stop()

    def kill(self):
        self._docker.kill()

    def remove(self):
        self._container.stop()

    def _wait(self, before):
        wait_for(lambda: self._docker.logs().count(self._ready_line) > before)


def new_folder(path):
    folder = Folder(path)
    folder.create()
    return folder


@pytest.fixture
def nats_server(request, tmp_path):
    """A server of the test's own, with the accounts of local mode."""
    folder = new_folder(tmp_path / "nats-server")
    if request.config.getoption("--containers"):
        port = folder.port("nats")
        config = servers.nats_config("0.0.0.0:4222", Path("/data"), "secret", "submit")
        server = Container(
            "nats:2.12-alpine",
            ["sh", "-c", 'echo "$CONFIG" > /nats.conf && exec nats-server -c /nats.conf'],
            port,
            4222,
            b"Server is ready",
            f"nats://shunter:secret@127.0.0.1:{port}",
            f"nats://default:submit@127.0.0.1:{port}",
            CONFIG=config,
        )
    else:
        server = Local(servers.nats(folder, print), folder)
        server.remove = server.kill  # An orderly stop would add 0.2 s to every test.
    yield server
    server.remove()


@pytest.fixture(scope="session")
def postgres_server(request, tmp_path_factory):
    folder = new_folder(tmp_path_factory.mktemp("postgres-server"))
    if request.config.getoption("--containers"):
        port = folder.port("postgres")
        server = Container(
            "pgvector/pgvector:pg18-trixie",
            None,
            port,
            5432,
            b"listening on IPv4",  # The image's own first start listens on a socket alone.
            f"postgresql://postgres:secret@127.0.0.1:{port}/postgres",
            POSTGRES_PASSWORD="secret",
        )
    else:
        server = Local(servers.postgres(folder, print), folder)
    yield server
    server.remove()


@pytest.fixture
async def postgres_url(postgres_server):
    """An empty database."""
    name = f"test_{uuid.uuid4().hex}"
    admin = await asyncpg.connect(postgres_server.url)
    await admin.execute(f"CREATE DATABASE {name}")
    await admin.close()
    return postgres_server.url.removesuffix("postgres") + name


@pytest.fixture
def redis_server(tmp_path):
    folder = new_folder(tmp_path / "redis-server")
    yield (server := Local(servers.redis(folder, print), folder))
    server.remove()


class Cluster:
    """Three NATS servers on loopback, with the default payload limit of 1 MiB."""

    def __init__(self, folder):
        names = ["n1", "n2", "n3"]
        routes = {name: f"nats://127.0.0.1:{folder.port(name + '-route')}" for name in names}
        self.nodes, urls = {}, []
        for name in names:
            port = folder.port(name)
            argv = [programs.nats_server(), "-js", "-sd", folder.path / name, "-n", name]
            argv += ["-a", "127.0.0.1", "-p", str(port), "--cluster_name", "test"]
            argv += ["--cluster", routes[name], "--routes", ",".join(routes.values())]
            urls.append(f"nats://127.0.0.1:{port}")
            program = Program(name, argv, lambda port=port: servers.listens(port))
            self.nodes[name] = Local(servers.Server(program, urls[-1]), folder)
        self.url = ",".join(urls)


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    cluster = Cluster(new_folder(tmp_path_factory.mktemp("cluster")))
    yield cluster
    for node in cluster.nodes.values():
        node.remove()


@pytest.fixture
async def open_log():
    """Opens the log as another replica would: on a connection of its own."""
    connections = []

    async def open_log(config):
        connections.append(nc := await nats.connect(**connection.options(config, "test")))
        await streams.set_up(nc, config)
        return Log(nc, config, "test")

    yield open_log
    await asyncio.gather(*(nc.close() for nc in connections))


@pytest.fixture
def config(nats_server):
    """All replicas share one loop, and its stalls must not look like their deaths.

    The takeover is still sooner than `until` gives up. A test that waits for one shortens it.
    """
    return Config(
        nats_url=nats_server.url, takeover_seconds=20, stop_seconds=0, stop_write_seconds=0
    )


@pytest.fixture
async def log(open_log, config):
    return await open_log(config)
