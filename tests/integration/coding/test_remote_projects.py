"""A repository behind git's own HTTP backend, which wants a password."""

import asyncio
import base64
import json
import subprocess

import pytest
from starlette.responses import Response

from shunter.testing import call
from shunter_schemas import CodingCompleted, TaskFailed
from tests.support.coding import CHANGE, FIX, FIXED, commit, git, push, said
from tests.support.file_tools import numbered
from tests.support.loopback import Loopback
from tests.support.scripts import doing, results
from tests.support.servers import new_folder

pytestmark = pytest.mark.slow

PASSWORD = "a-dummy-token-for-git"
BASIC = base64.b64encode(f"x-access-token:{PASSWORD}".encode()).decode()
READ = call("read_file", path="notes.txt")


@pytest.fixture
async def remote(repository, tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_TOKEN", PASSWORD)

    async def handle(request):
        if request.headers.get("authorization") != f"Basic {BASIC}":
            return Response(status_code=401, headers={"WWW-Authenticate": 'Basic realm="git"'})
        server.fetches += request.url.query == "service=git-upload-pack"
        env = {
            "GIT_PROJECT_ROOT": str(tmp_path),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "somebody",
            "REQUEST_METHOD": request.method,
            "PATH_INFO": request.url.path,
            "QUERY_STRING": request.url.query,
            "CONTENT_TYPE": request.headers.get("content-type", ""),
        }
        options = {"env": env, "input": await request.body(), "capture_output": True}
        done = await asyncio.to_thread(subprocess.run, ["git", "http-backend"], **options)
        head, _, body = done.stdout.partition(b"\r\n\r\n")
        return Response(body, headers=dict(h.split(": ", 1) for h in head.decode().split("\r\n")))

    server = await Loopback(new_folder(tmp_path / "host"), handle).start()
    server.fetches = 0
    server.project = {"path": None, "url": f"{server.url}/app/.git", "credential_env": "GIT_TOKEN"}
    yield server
    await server.stop()


async def test_it_is_changed_and_pushed_and_the_credential_is_nowhere(
    coding, script, remote, repository, tmp_path
):
    model = doing(CHANGE, call("read_file", path="calc.py"), push)
    agent = script(f"env; cat .git/config; git remote -v; {FIX}")
    stack = await coding({"nosy": agent}, model, project=remote.project)
    history = await stack.task(project="app", task_id="t1")

    assert results(model)[1] == numbered(FIXED)
    done = history.one(CodingCompleted)
    assert git(repository, "rev-parse", done.branch) == done.commit
    assert remote.fetches == 1
    hidden = {line.partition("=")[0] for line in said(history).split("\n") if "[redacted]" in line}
    assert hidden == {"OPENAI_API_KEY", "AIDER_OPENAI_API_KEY"}  # The job's own token.
    assert remote.url not in said(history)
    events = json.dumps([envelope.model_dump(mode="json") for envelope in history]).encode()
    kept = (tmp_path / "data" / "repositories").rglob("*")
    for text in (events, *(file.read_bytes() for file in kept if file.is_file())):
        assert PASSWORD.encode() not in text
        assert BASIC.encode() not in text


async def test_each_task_reads_it_as_it_then_is_and_the_branches_stay(
    coding, script, remote, repository
):
    git(repository, "checkout", "-b", "develop")
    git(repository, "worktree", "add", repository.parent / "elsewhere", "main")
    model = doing(READ, call("git_log", count=1), call("search_files", query="code"), CHANGE)
    project = remote.project | {"base_branch": "main"}
    stack = await coding({"fixer": script(FIX)}, model, project=project)
    first = (await stack.task(project="app")).one(CodingCompleted)
    assert results(model)[0] == "The hive code is 4711.\n"

    head = commit(repository.parent / "elsewhere", **{"notes.txt": "A new code.\n"})
    second = (await stack.task(project="app")).one(CodingCompleted)
    read, log, found, _ = results(model)
    assert (read, log[:7], found) == ("A new code.\n", head[:7], "notes.txt:1: A new code.")
    assert second.base == head
    assert git(first.repository, "rev-parse", first.branch) == first.commit


async def test_a_wrong_credential_fails_the_task_and_names_the_project(coding, remote, monkeypatch):
    monkeypatch.setenv("GIT_TOKEN", "another-dummy-token")
    stack = await coding({}, doing(READ), project=remote.project)
    closing = (await stack.task(project="app")).closing
    assert isinstance(closing, TaskFailed)
    assert 'Can\'t fetch project "app"' in closing.failure.message
