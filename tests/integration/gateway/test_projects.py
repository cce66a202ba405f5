"""Projects that are added while every worker runs."""

import sys
from datetime import UTC, datetime

import pytest

from shunter.config.root import Config
from shunter.config.secrets import Secrets
from shunter.testing import call
from shunter_schemas import CodingCompleted, GoalObserved, TaskSubmitted, ToolCompleted
from tests.support.access import acting, items, key, ok, submit
from tests.support.coding import CHANGE, FIX, VERIFY, git, said
from tests.support.scripts import direct, one_goal
from tests.support.waiting import until


@pytest.mark.slow
async def test_an_added_project_works_in_tasks_conversations_schedules_and_settings(
    stack, tmp_path
):
    (folder := tmp_path / "shop").mkdir()
    (folder / "stock.txt").write_text("Nine jars.")
    model = direct().when(
        lambda prompt: prompt.last.endswith("Read"), call("read_file", path="stock.txt")
    )
    http = (await stack.run(model.when("", lambda prompt: prompt.last))).http
    acme = await key(http, "acme")
    await ok(http.put("/v1/projects/shop", json={"path": str(folder)}, headers=acting("acme")))
    await ok(http.patch("/v1/settings?project=shop", json={"max_goals": 2}, headers=acme))
    assert [project["name"] for project in await items(http, "/v1/projects", acme)] == ["shop"]

    async def scheduled():
        return (await items(http, "/v1/schedules", acme))[0]["last_task"]

    now = {"text": "Read", "project": "shop", "at": datetime.now(UTC).isoformat()}
    await ok(http.post("/v1/schedules", json=now, headers=acme))
    await stack.finished(
        first := await submit(http, acme, "Read", project="shop", conversation="c")
    )
    for id in (first, await submit(http, acme, "Read", conversation="c"), await until(scheduled)):
        history = await stack.finished(id)
        assert history.one(ToolCompleted).result == "Nine jars."
        assert history.one(TaskSubmitted).settings.max_goals == 2

    await ok(http.delete("/v1/projects/shop"))
    refusal = await http.post("/v1/tasks", json={"text": "Hi", "project": "shop"}, headers=acme)
    assert (refusal.status_code, await items(http, "/v1/projects", acme)) == (422, [])
    history = await stack.finished(await submit(http, acme, "Hi", conversation="c"))
    assert history.one(TaskSubmitted).project is None


async def test_a_bad_project_is_refused_with_its_mend(stack, monkeypatch):
    http, remote = await stack.gateway(), {"url": "https://git.example/a.git"}
    for name, table, status, cause in [
        ("app", {"path": "/srv"}, 409, "in the config file"),
        ("a.b", {"path": "/srv"}, 422, "not a valid id"),
        ("new", {}, 422, "either path or url"),
        ("new", {"path": "srv"}, 422, "is relative"),
        ("new", {"path": "/srv", "caches": ["m2"]}, 422, "is relative"),
        ("new", {"path": "/srv", "verfy": "true"}, 422, 'Did you mean "verify"?'),
        ("new", {"path": "/srv", "clients": ["nobody"]}, 422, 'no client "nobody"'),
        ("new", {"path": "/srv", "verify": "x" * 70_000}, 413, "64 KB"),
        ("new", remote | {"credential_env": "ANTHROPIC_API_KEY"}, 422, "end in GIT_TOKEN"),
    ]:
        refusal = await http.put(f"/v1/projects/{name}", json=table)
        assert (refusal.status_code, cause in refusal.json()["detail"]) == (status, True), table
    removals = [await http.delete(f"/v1/projects/{name}") for name in ("app", "new")]
    assert [response.status_code for response in removals] == [409, 404]

    await ok(http.put("/v1/projects/new", json=remote | {"credential_env": "SHOP_GIT_TOKEN"}))
    monkeypatch.setenv("SHOP_GIT_TOKEN", "a-long-and-secret-value")
    assert Secrets.of(Config()).redact("a-long-and-secret-value") == "[redacted]"


@pytest.mark.slow
async def test_an_added_project_takes_coding_jobs_and_keeps_its_clients_branches_apart(
    coding, script, repository, tmp_path
):
    def work(prompt):
        if prompt.tool_results:
            return prompt.last
        return steps.pop(0)

    (granted := tmp_path / "granted").mkdir()
    (granted / "id").write_text("another project's key")
    steps = [CHANGE]
    agent = script(f"cat {granted}/id; echo looked; {FIX}")
    stack = await coding({"fixer": agent}, one_goal().when("", work))
    http = stack.http
    acme, rival = await key(http, "acme"), await key(http, "rival")
    table = {"url": str(repository), "verify": VERIFY, "toolchains": [sys.prefix, str(granted)]}
    await ok(http.put("/v1/projects/shop", json=table | {"clients": ["acme", "rival"]}))
    await ok(http.put("/v1/projects/other", json={"url": "a:b", "ssh_key": str(granted / "id")}))

    history = await stack.finished(await submit(http, acme, project="shop"))
    result = history.one(CodingCompleted)
    assert (result.files, result.verification.exit_code) == (("calc.py",), 0)
    assert [offer.name for offer in history.one(TaskSubmitted).agents] == ["fixer"]
    assert ("looked" in said(history), "project's key" in said(history)) == (True, False)

    reading = call("git_diff", revision=f"HEAD..{result.branch}")
    for step in (reading, call("push_branch", branch=result.branch)):
        for headers, works in ((rival, False), (acme, True)):
            assert result.branch not in git(repository, "branch")
            steps.append(step)
            history = await stack.finished(await submit(http, headers, project="shop"))
            assert [each.succeeded for each in history.of(GoalObserved)] == [works]
    assert result.branch in git(repository, "branch")
