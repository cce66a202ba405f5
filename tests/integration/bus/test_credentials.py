"""Passwords, keys and TLS, against the real servers."""

import asyncio
import os
import signal
from dataclasses import replace
from types import SimpleNamespace
from urllib.parse import quote

import nats
import pytest
from redis import RedisError
from sqlalchemy import text
from structlog.testing import capture_logs

from shunter.ailog.tables import MIGRATIONS
from shunter.base.cancellation import stop
from shunter.base.errors import SetupError
from shunter.bus import connection
from shunter.bus.queries import Unavailable
from shunter.config.loading import load_config
from shunter.config.root import Config
from shunter.hosting.service import Service
from shunter.local import doctor, programs, servers
from shunter.local.supervisor import Program, answers
from shunter.planner.worker import wire
from shunter.stores.database import Database
from shunter.stores.redis import redis_client
from tests.support.certificates import Authority, Identity
from tests.support.servers import Local, new_folder
from tests.support.waiting import until, wait_for

PASSWORD = "a/b,c@d#e"


@pytest.fixture
def tls(tmp_path):
    ours, theirs = Authority(tmp_path, "ours"), Authority(tmp_path, "theirs")
    files = {"server": ours.issue("server"), "client": ours.issue("client")}
    return SimpleNamespace(ca=ours.cert, other_ca=theirs.cert, other=theirs.issue("other"), **files)


@pytest.fixture
def start(tmp_path):
    """Runs a server. `prepare` is given a folder."""
    started = []

    def start(prepare):
        folder = new_folder(tmp_path / f"server-{len(started)}")
        started.append(server := Local(prepare(folder), folder))
        server.folder = folder
        return server

    yield start
    for server in started:
        server.stop()


def nats_with(config):
    def prepare(folder):
        port = folder.port("nats")
        store = f'jetstream {{store_dir: "{folder.path}", max_file_store: 1TB}}'
        file = folder.write("nats.conf", f"listen: 127.0.0.1:{port}\n{store}\n{config}")
        program = Program(
            "nats", [programs.nats_server(), "-c", file], lambda: servers.listens(port)
        )
        return servers.Server(program, f"127.0.0.1:{port}")

    return prepare


def nats_tls(tls, more=""):
    return f'tls {{cert_file: "{tls.server[0]}", key_file: "{tls.server[1]}", {more}}}\n'


async def assert_let_in(**keys):
    """As the gateway connects, and as a worker does."""
    config = Config(**keys)
    await (await nats.connect(**connection.options(config, "test"))).close()
    running = asyncio.create_task((service := Service("planner", config, wire)).run())
    await until(lambda: running.result() if running.done() else service.ready)
    await stop(running)


async def assert_refused(message, **keys):
    config = Config(**keys)
    for connect in (
        lambda: nats.connect(**connection.options(config, "test")),
        lambda: Service("planner", config, wire).run(),
        lambda: doctor._nats(config),
    ):
        with pytest.raises(SetupError, match=message):
            await asyncio.wait_for(connect(), 30)


async def test_nats_takes_a_password_over_tls_with_a_client_certificate(start, tls):
    users = f'authorization {{user: me, password: "{PASSWORD}"}}'
    address = start(nats_with(nats_tls(tls, f'ca_file: "{tls.ca}", verify: true') + users)).url
    right = {"nats_url": f"tls://me:{quote(PASSWORD, safe='')}@{address}", "nats_ca": tls.ca}
    right |= {"nats_cert": tls.client[0], "nats_key": tls.client[1]}
    await assert_let_in(**right)

    for message, wrong in [
        ("refused the credentials", {"nats_url": f"tls://me:wrong@{address}"}),
        ("not trusted: .* Check nats_ca", {"nats_ca": tls.other_ca}),
        ("not trusted: .* Check nats_ca", {"nats_ca": None}),
        ("Check nats_cert", {"nats_cert": None, "nats_key": None}),
        ("Check nats_cert", {"nats_cert": tls.other[0], "nats_key": tls.other[1]}),
        ("nats_cert and nats_key: can't use", {"nats_key": tls.other[1]}),
        ("nats_ca: can't read", {"nats_ca": tls.ca.with_name("missing")}),
    ]:
        await assert_refused(message, **right | wrong)


async def test_nats_takes_a_token_and_never_gets_it_without_the_tls_that_was_asked_for(start, tls):
    address = start(nats_with("authorization {token: right}")).url
    await assert_let_in(nats_url=f"nats://right@{address}")
    await assert_refused("refused the credentials", nats_url=f"nats://wrong@{address}")
    await assert_refused("offers no TLS", nats_url=f"tls://right@{address}")
    await assert_refused("offers no TLS", nats_url=f"nats://right@{address}", nats_ca=tls.ca)


async def test_nats_takes_an_nkey(start, tls, tmp_path):
    user, file = Identity("U"), tmp_path / "user.nk"
    server = start(nats_with(nats_tls(tls) + f"authorization {{users: [{{nkey: {user.public}}}]}}"))
    keys = {"nats_url": f"tls://{server.url}", "nats_ca": tls.ca, "nats_nkey": file}
    file.write_text(f"{user.seed}\n")
    await assert_let_in(**keys)
    file.write_text(Identity("U").seed)
    await assert_refused("refused the credentials", **keys)
    file.write_text(user.public)
    await assert_refused("must hold a user's seed", **keys)


async def test_nats_takes_a_creds_file(start, tls, tmp_path):
    operator, account, system, user = map(Identity, "OAAU")
    unlimited = {"subs": -1, "data": -1, "payload": -1}
    limits = unlimited | dict.fromkeys(["conn", "disk_storage", "mem_storage"], -1)
    server = start(
        nats_with(f"""{nats_tls(tls)}
            operator: "{operator.vouch_for(operator, type="operator")}"
            system_account: {system.public}
            resolver: MEMORY
            resolver_preload {{
              {account.public}: "{operator.vouch_for(account, type="account", limits=limits)}"
              {system.public}: "{operator.vouch_for(system, type="account")}"
            }}
        """)
    )
    file = tmp_path / "user.creds"
    keys = {"nats_url": f"tls://{server.url}", "nats_ca": tls.ca, "nats_creds": file}
    file.write_text(user.creds(account.vouch_for(user, type="user", **unlimited)))
    await assert_let_in(**keys)
    file.write_text(user.creds(Identity("A").vouch_for(user, type="user", **unlimited)))
    await assert_refused("refused the credentials", **keys)
    file.write_text(user.seed)
    await assert_refused("must hold a user's JWT and seed", **keys)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "change"), [("planner", "restart"), ("gateway", "reload")])
def test_a_process_whose_password_is_withdrawn_exits_with_the_cause(start, system, name, change):
    server = start(nats_with("authorization {user: me, password: before}"))
    system.env["SHUNTER_NATS_URL"] = f"nats://me:before@{server.url}"
    process = system.spawn("worker", name, "--port", str(port := server.folder.port(name)))
    wait_for(lambda: answers(f"http://127.0.0.1:{port}/readyz"))
    file = server.folder.path / "nats.conf"
    file.write_text(file.read_text().replace("before", "after"))
    if change == "reload":
        server.signal(signal.SIGHUP)
    else:
        server.stop()
        server.start()
    assert process.wait(60) == 1
    assert "\nError: NATS refused the credentials" in process.err()


@pytest.mark.slow
async def test_postgres_takes_tls_from_its_url(start, tls):
    def prepare(folder):
        server = servers.postgres(folder, print)
        data = folder.path / "postgres" / "data"
        for source in (*tls.server, tls.ca):
            (copy := data / source.name).write_bytes(source.read_bytes())
            copy.chmod(0o600)
            os.chown(copy, data.stat().st_uid, data.stat().st_gid)
        (data / "pg_hba.conf").write_text("hostssl all all all scram-sha-256 clientcert=verify-ca")
        argv = [*server.program.argv, "-l", "-c", f"ssl_ca_file={tls.ca.name}"]
        return replace(server, program=replace(server.program, argv=argv))

    plain = start(prepare).url
    trusting = f"{plain}?sslmode=verify-full&sslrootcert={tls.ca}"
    url = f"{trusting}&sslcert={tls.client[0]}&sslkey={tls.client[1]}"
    async with (database := Database(url, MIGRATIONS)).transaction() as sql:
        assert await sql.scalar(text("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"))
    await database.close()

    for wrong, cause in [
        (url.replace("shunter:", "shunter:wrong"), "password authentication failed"),
        (url.replace(str(tls.ca), str(tls.other_ca)), "certificate verify failed"),
        (url.replace(str(tls.ca), f"{tls.ca}.missing"), "No such file"),
        (trusting, "requires a valid client certificate"),
        (f"{plain}?sslmode=disable", "no encryption"),
    ]:
        with pytest.raises(SetupError, match=f"{cause}.* in postgres_url"):
            await doctor._postgres(wrong)
        with capture_logs() as said, pytest.raises(Unavailable, match="check postgres_url"):
            async with Database(wrong, MIGRATIONS).transaction():
                pass
        assert cause in said[0]["error"]


async def test_redis_takes_tls_from_its_url(start, tls):
    def prepare(folder):
        server = servers.redis(folder, print)
        argv = [*server.program.argv, "--port", "0", "--tls-port", server.url.split(":")[-1][:-2]]
        argv += ["--tls-cert-file", tls.server[0], "--tls-key-file", tls.server[1]]
        return replace(
            server, program=replace(server.program, argv=[*argv, "--tls-ca-cert-file", tls.ca])
        )

    url = start(prepare).url.replace("redis:", "rediss:")
    url += f"?ssl_ca_certs={tls.ca}&ssl_certfile={tls.client[0]}&ssl_keyfile={tls.client[1]}"
    async with redis_client(url) as redis:
        assert await redis.ping()

    for wrong, cause in [
        (url.replace("//:", "//:wrong"), "invalid username-password"),
        (url.replace(str(tls.ca), str(tls.other_ca)), "certificate verify failed"),
        (url.replace("127.0.0.1", "localhost"), "Hostname mismatch"),
    ]:
        with pytest.raises(SetupError, match=f"{cause}.* in redis_url"):
            await doctor._redis(wrong)
        with capture_logs() as said, pytest.raises(RedisError):
            async with redis_client(wrong) as redis:
                await redis.ping()
        assert cause in said[0]["error"]


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ('nats_ca = "ca.pem"', "nats_ca: .* Set nats_url"),
        ('nats_url = "nats://a"\nnats_key = "k"', "nats_key: .* Set nats_cert"),
        ('nats_url = "nats://u:p@a"\nnats_creds = "c"', "nats_creds: NATS takes one credential"),
        ('nats_url = "nats://u:se/cret@a"', "nats_url: a host or a port .* Percent-encode"),
    ],
)
def test_keys_that_cannot_work_are_explained(tmp_path, monkeypatch, toml, message):
    monkeypatch.setenv("SHUNTER_CONFIG", str(file := tmp_path / "shunter.toml"))
    file.write_text(toml)
    with pytest.raises(SetupError, match=message):
        load_config()


def test_a_credentials_path_is_relative_to_the_config(tmp_path, monkeypatch):
    monkeypatch.setenv("SHUNTER_CONFIG", str(file := tmp_path / "shunter.toml"))
    file.write_text('nats_url = "tls://a"\nnats_creds = "user.creds"')
    assert load_config().nats_creds == tmp_path / "user.creds"
