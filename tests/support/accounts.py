"""A NATS server with an account for each client, and outside programs that connect to it."""

from contextlib import asynccontextmanager

import nats
import pytest

from shunter.base.locks import locked
from shunter.config.loading import ConfigFile
from shunter.local import nats_users, programs, servers
from shunter.local.accounts import accounts_for
from shunter.local.folder import Generation, Process, Running, Status
from shunter.local.supervisor import Program

from .servers import Local, new_folder

CLIENTS = ("acme", "9-lives")


@pytest.fixture
def nats_server(request, tmp_path):
    """Local mode's server, whose users are made as it runs; or one with the generated accounts."""
    folder = new_folder(tmp_path / "nats-server")
    if getattr(request, "param", "private") == "private":
        server = Local(servers.nats(folder, print), folder)
        server.url_of = lambda client: nats_users.grant(folder, client)
    else:
        folder.write("accounts.conf", accounts_for(CLIENTS))
        port, config = folder.port("nats"), folder.write("nats.conf", "include accounts.conf")
        argv = [programs.nats_server(), "-c", config, "-js", "-sd", folder.path]
        argv += ["-a", "127.0.0.1", "-p", str(port)]
        env = {"NATS_PASSWORD": "own", "NATS_PASSWORD_ACME": "p4", "NATS_PASSWORD_9_LIVES": "p7"}
        program = Program("nats", argv, lambda: servers.listens(port), env)
        server = Local(servers.Server(program, f"nats://shunter:own@127.0.0.1:{port}"), folder)
        server.url_of = lambda client: f"nats://client-{client}:p{len(client)}@127.0.0.1:{port}"
    urls = dict.fromkeys(("url", "nats_url", "postgres_url", "redis_url"))
    process = Process(name="nats", pid=server._child.process.pid)
    status = Status(**urls, submit_url=server.submit_url, processes=[process])
    folder.publish(
        Running(
            status=status,
            config=Generation(number=1, file=ConfigFile(path="", text=""), defaults={}),
        )
    )
    server.folder = folder
    with locked(folder.path / "running.lock"):
        yield server
    server.kill()


@asynccontextmanager
async def outsider(url, client):
    async def remember(error):
        errors.append(error)

    async def hear(message):
        nc.heard.append(message)

    errors = []
    nc = await nats.connect(url, error_cb=remember, allow_reconnect=False)
    nc.errors, nc.heard = errors, []
    await nc.subscribe(f"shunter.log.{client}.>", cb=hear)
    await nc.subscribe("_INBOX.>", cb=hear)
    await nc.flush()
    yield nc
    await nc.close()
