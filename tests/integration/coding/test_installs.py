"""Commands with a network, and a project's `setup`. The only server is the test's own."""

import asyncio
import io
import subprocess
import sys
import zipfile

import pytest
from starlette.responses import Response

from shunter.base.paths import cache_dir
from shunter.repository.workspace import workspaces_dir
from shunter.testing import call
from shunter_schemas import ApprovalRequested, CodingCompleted
from tests.support.access import ok
from tests.support.coding import commit, fingerprint
from tests.support.loopback import Loopback
from tests.support.scripts import direct, doing, results
from tests.support.servers import new_folder
from tests.support.waiting import until

pytestmark = pytest.mark.slow
ASKING = {"require_approval": ["external_write", "code_change"]}
WHEEL = "honey-1-py3-none-any.whl"
LOOK = call("run_command", command="python -c 'import honey; print(honey.JARS)'")


def online(command, **more):
    return call("run_command", command=command, network=True, **more)


@pytest.fixture
async def index(tmp_path):
    """Serves one package, and counts its downloads."""
    with zipfile.ZipFile(wheel := io.BytesIO(), "w") as archive:
        archive.writestr("honey.py", "JARS = 7\n")
        archive.writestr(
            "honey-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: honey\nVersion: 1"
        )
        archive.writestr("honey-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        archive.writestr("honey-1.dist-info/RECORD", "")

    async def handle(request):
        server.downloads += 1
        return Response(wheel.getvalue())

    server = await Loopback(new_folder(tmp_path / "index"), handle).start()
    server.downloads = 0
    # A sandbox keeps loopback for its own servers, so it must be told to use the proxy for this.
    server.install = (
        f"no_proxy= NO_PROXY= {sys.executable} -m pip --python .venv/bin/python install -q "
        f"--disable-pip-version-check --retries 0 {server.url}/{WHEEL}"
    )
    yield server
    await server.stop()


def make_environment(repository):
    subprocess.run(
        [sys.executable, "-m", "venv", "--without-pip", repository / ".venv"], check=True
    )


IN_ITS_OWN = {"env": {"PATH": ".venv/bin"}}


async def test_a_new_dependency_lasts_for_its_task_and_ends_on_a_verified_branch(
    stack, coding, repository, index
):
    await asyncio.to_thread(make_environment, repository)
    stack.configure(private_hosts=["127.0.0.1"])
    add = online(f"{index.install} && echo honey==1 > requirements.txt", keep_changes=True)
    use = call("edit_file", path="calc.py", old="a - b", new="a + b + __import__('honey').JARS - 7")
    model = direct().when("", add, LOOK, use, "Added.", LOOK, "It is gone.")
    await coding({}, model, settings=ASKING, project=IN_ITS_OWN)
    before, id = fingerprint(repository), await stack.submit(project="app")
    await ok(stack.answer(*await stack.pending()))

    history = await stack.finished(id)

    assert "to the internet" in history.one(ApprovalRequested).impact
    assert "lasts for this task. Its changes are kept: requirements.txt]" in results(model)[0]
    assert results(model)[1] == "7\n[It exited with 0.]"
    job = history.one(CodingCompleted)
    assert (job.verdict, job.files) == ("Verified.", ("calc.py", "requirements.txt"))
    assert fingerprint(repository) == before
    await stack.task(project="app")
    assert "No module named 'honey'" in results(model)[0]
    await until(lambda: not list(workspaces_dir(stack.config).glob("installs/tasks/*")))


async def test_what_is_installed_in_the_home_or_in_a_new_folder_lasts_too(coding):
    first = (
        "mkdir -p node_modules/a ~/.cache; echo | tee node_modules/a/x node_modules/y ~/.cache/z"
    )
    second = "rm -r node_modules/a && echo 2 > node_modules/b"
    look = call("run_command", command="ls node_modules ~/.cache | grep -v : | xargs")
    stack = await coding({}, model := doing(online(first), online(second), look))
    await stack.task(project="app")
    assert sorted(results(model)[2].split("\n")[0].split()) == ["b", "y", "z"]


async def test_each_command_with_a_network_asks_even_once_edits_are_allowed(coding):
    fix = call("edit_file", path="calc.py", old="a - b", new="a + b")
    model = doing(fix, online("true", keep_changes=True), online("echo again"))
    stack = await coding({}, model, settings=ASKING)
    id = await stack.submit(project="app")
    for _ in range(3):
        await ok(stack.answer(*await stack.pending()))
    kinds = [each.action_type for each in (await stack.finished(id)).of(ApprovalRequested)]
    assert kinds == ["code_change", "external_write", "external_write"]


async def test_a_network_that_needs_no_approval_waives_none_for_edits(coding):
    model = doing(online("true"), online("rm calc.py", keep_changes=True))
    stack = await coding({}, model, settings={"require_approval": ["code_change"]})
    await stack.submit(project="app")
    (asked,) = await stack.pending()
    assert asked["details"]["arguments"]["command"] == "rm calc.py"


async def test_it_reaches_nothing_on_loopback(coding, index):
    port = index.url.rpartition(":")[2]
    straight = f"import socket; socket.create_connection(('127.0.0.1', {port}))"
    tunnel = (
        "import http.client as web; proxy = web.HTTPConnection('127.0.0.1', 41717); "
        f"proxy.set_tunnel('localhost', {port}); proxy.connect()"
    )
    plain = f"import urllib.request as web; web.urlopen('{index.url}')"
    calls = (online(f'no_proxy= python -c "{code}"') for code in (straight, tunnel, plain))
    await (await coding({}, model := doing(*calls))).task(project="app")

    refused, *through_the_proxy = results(model)
    assert "Connection refused" in refused
    assert all("403" in each and "in private_hosts" in each for each in through_the_proxy)
    assert index.downloads == 0


async def test_a_link_that_a_command_has_installed_leads_no_mount_astray(
    stack, coding, tmp_path, monkeypatch
):
    (tools := tmp_path / "home" / "deep" / "tools").mkdir(parents=True)
    (outside := tmp_path / "outside").mkdir()
    monkeypatch.setenv("SHUNTER_CACHE_DIR", str(cache_dir()))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    trap = online(f"cd && echo 1 > file && mv deep moved && ln -s /oldroot{outside} deep")
    model = doing(trap, call("run_command", command="true"))
    await (await coding({}, model, project={"toolchains": [tools]})).task(project="app")
    assert "has put a link in the way" in results(model)[1]
    assert list(outside.iterdir()) == []


async def test_a_setup_runs_once_for_each_state_of_the_lock_files_and_never_on_an_edit(
    stack, coding, repository, index
):
    stack.configure(private_hosts=["127.0.0.1"])
    commit(repository, **{"requirements.txt": "honey\n", ".gitignore": "_version.py\n"})
    setup = f"python -m venv --without-pip .venv && {index.install} && touch _version.py"
    project = {"path": None, "url": str(repository), "setup": setup, **IN_ITS_OWN}
    relock = call("write_file", path="requirements.txt", text="honey\nwax\n")
    model = doing(LOOK, relock, call("run_command", command="ls _version.py"))
    await coding({}, model, project=project | {"verify": "python -c 'import honey'"})

    for changes in ({}, {"notes.txt": "Later.\n"}):
        if changes:
            commit(repository, **changes)
        job = (await stack.task(project="app")).one(CodingCompleted)
        assert (job.verdict, job.files, index.downloads) == ("Verified.", ("requirements.txt",), 1)
    assert results(model)[::2] == ["7\n[It exited with 0.]", "_version.py\n[It exited with 0.]"]

    commit(repository, **{"requirements.txt": "honey>=1\n"})
    await stack.task(project="app")
    assert index.downloads == 2


async def test_a_setup_that_fails_is_named_with_its_output(coding):
    stack = await coding({}, model := doing(LOOK), project={"setup": "echo No disk.; exit 3"})
    await stack.task(project="app")
    assert results(model) == [
        "Error: The project's setup, `echo No disk.; exit 3`, exits with 3.\nNo disk."
    ]
