"""The set-up in examples/tools.toml, with the real servers, and Jira and Confluence on loopback."""

import shutil
import subprocess

import pytest
from starlette.responses import JSONResponse, Response

from shunter.config.loading import load_config
from shunter.executor.tools.selection import size
from shunter.testing import call
from shunter_schemas import ApprovalRequested, GoalPrepared, ToolFailed, ToolStarted
from tests.support.loopback import Loopback
from tests.support.scripts import doing, results
from tests.support.servers import new_folder
from tests.support.system import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

TOKEN = "a-dummy-token-for-jira"
ISSUE = {
    "id": "1",
    "key": "BEE-1",
    "fields": {"summary": "The bees swarm", "status": {"name": "Open"}},
}
DONE = {"id": "31", "name": "Done", "to": {"name": "Done"}}
PAGE = {"id": "7", "type": "page", "title": "Swarms", "space": {"key": "BEE", "name": "Bees"}}
ANSWERS = {
    "/rest/api/2/issue/BEE-1": ISSUE,
    "/rest/api/2/issue/BEE-1/comment": {"comments": []},
    "/rest/api/2/issue/BEE-1/transitions": {"transitions": [DONE]},
    "/rest/api/2/field": [],
    "/rest/api/search": {"results": [{"content": PAGE, "excerpt": "In May."}]},
}


@pytest.fixture
async def atlassian(tmp_path):
    async def handle(request):
        assert request.headers["authorization"] == f"Bearer {TOKEN}"
        if request.method != "GET":
            server.writes.append((request.url.path, await request.json()))
            return Response(status_code=204)
        answer = ANSWERS.get(request.url.path)
        return JSONResponse({} if answer is None else answer, 404 if answer is None else 200)

    server = Loopback(new_folder(tmp_path / "ports"), handle)
    server.writes = []
    yield await server.start()
    await server.stop()


@pytest.fixture
def example(stack, project, real_servers, atlassian, tmp_path, monkeypatch):
    shutil.copy(ROOT / "examples" / "tools.toml", tmp_path)
    environment = {
        "PATH": real_servers,
        "HOME": tmp_path,
        "SHUNTER_CONFIG": tmp_path / "tools.toml",
    }
    for name, value in (environment | {"JIRA_TOKEN": TOKEN, "CONFLUENCE_TOKEN": TOKEN}).items():
        monkeypatch.setenv(name, str(value))
    config = load_config().model_dump(include={"projects", "mcp"})
    config["mcp"]["atlassian"]["env"] |= {
        "JIRA_URL": atlassian.url,
        "CONFLUENCE_URL": atlassian.url,
    }

    async def start(model, server, **options):
        stack.configure(projects=config["projects"], mcp={server: config["mcp"][server]})
        stack.use(model, **options)
        return await stack.run()

    return start


def git(project, *arguments):
    return subprocess.check_output(["git", "-C", project, *arguments], text=True)


async def test_git_is_read_unasked_and_a_commit_waits_and_is_made_once(example, project):
    git(project, "init", "-q")
    (
        git(project, "config", "user.name", "Test"),
        git(project, "config", "user.email", "t@example.com"),
    )
    git(project, "add", "."), git(project, "commit", "-qm", "First")
    (project / "notes.txt").write_text("Changed.\n")
    git(project, "add", ".")
    model = doing(
        call("git__git_status", repo_path="/somewhere/else"),
        call("git__git_show", revision="no-such-revision"),
        call("git__git_commit", message="Second"),
    )
    stack = await example(model, "git")
    id = await stack.submit(project="app")

    (request,) = await stack.pending()
    assert "modified:   notes.txt" in results(model)[0]
    assert results(model)[1].startswith("Error: ")
    assert request["details"]["arguments"] == {"message": "Second", "repo_path": str(project)}
    assert (request["action_type"], git(project, "log", "--format=%s")) == (
        "code_change",
        "First\n",
    )
    assert (await stack.answer(request)).status_code == 200
    await stack.finished(id)
    assert git(project, "log", "--format=%s") == "Second\nFirst\n"


async def test_a_file_is_read_unasked_and_an_edit_waits_and_is_made_once(example, project):
    notes = project / "notes.txt"
    edits = [{"oldText": "4711", "newText": "4711!"}]
    model = doing(
        call("files__read_text_file", path=str(notes)),
        call("files__read_text_file", path=str(project.parent / "tools.toml")),
        call("files__edit_file", path=str(notes), edits=edits),
    )
    stack = await example(model, "files")
    id = await stack.submit(project="app")

    (request,) = await stack.pending()
    assert results(model)[0] == notes.read_text() == "The hive code is 4711.\n"
    assert "Access denied" in results(model)[1]
    await stack.answer(request)
    await stack.finished(id)
    assert notes.read_text() == "The hive code is 4711!.\n"
    (artifact,) = (await stack.http.get(f"/v1/tasks/{id}")).json()["artifacts"]
    assert (artifact["kind"], artifact["name"], artifact["changed"]) == ("file", str(notes), True)


async def test_jira_and_confluence_are_read_unasked_and_a_transition_waits_and_is_made_once(
    example, atlassian
):
    model = doing(
        call("atlassian__jira_get_issue", issue_key="BEE-1"),
        call("search_tools", query="search the wiki"),
        call("atlassian__confluence_search", query="swarms"),
        call("atlassian__jira_transition_issue", issue_key="BEE-1", transition_id="31"),
    )
    stack = await example(model, "atlassian", context=16384)
    id = await stack.submit("Read ticket BEE-1 and transition it to Done", project="app")

    (request,) = await stack.pending()
    assert "The bees swarm" in results(model)[0]
    assert "atlassian__confluence_search" in results(model)[1]
    assert (request["action_type"], atlassian.writes) == ("ticket_transition", [])
    await stack.answer(request)
    history = await stack.finished(id)

    assert atlassian.writes == [
        ("/rest/api/2/issue/BEE-1/transitions", {"transition": {"id": "31"}})
    ]
    assert [len(history.of(kind)) for kind in (ApprovalRequested, ToolStarted, ToolFailed)] == [
        1,
        3,
        0,
    ]
    prepared = history.one(GoalPrepared)
    assert len(prepared.others) > 80
    assert sum(map(size, prepared.tools)) <= 16384
    assert "atlassian__jira_transition_issue" in model.prompts[2].tools
    found = {(each.kind, each.name, each.changed) for each in history.closing.artifacts}
    assert found == {("ticket", "BEE-1", True), ("document", "Swarms", False)}
