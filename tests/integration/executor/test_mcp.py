"""MCP servers that are slow, die, and hold secrets."""

import os
import signal
import subprocess

import psutil
import pytest
import redis
from structlog.testing import capture_logs

from shunter.base.errors import SetupError
from shunter.executor.tools.base import Result
from shunter.executor.tools.outside.cache import Cache
from shunter.executor.tools.outside.declared import qualified
from shunter.local.servers import listens
from shunter.stores.redis import redis_client
from shunter.testing import call
from shunter_schemas import ApprovalRequested, ToolCompleted, ToolFailed, ToolStarted
from tests.support.scripts import doing, results
from tests.support.servers import new_folder
from tests.support.waiting import until

SECRET = "the-secret-of-default"
LOOK, MAIL = call("office__look"), call("office__send_mail", to="ann")


@pytest.fixture
def start(stack, office):
    async def start(*calls, **server):
        stack.configure(mcp={"office": server if "url" in server else office.config | server})
        stack.model = doing(*calls)
        return await stack.run(stack.model)

    return start


async def test_the_system_fills_in_the_caller_and_its_own_secret_which_stays_out_of_the_log(
    start, office, monkeypatch
):
    monkeypatch.setenv("MINE", SECRET), monkeypatch.setenv("OTHER_SECRET", "not for the server")
    own = {"default": {"env": {"TOKEN": "${MINE}"}}, "rival": {"env": {"TOKEN": "theirs"}}}
    claim = call("office__whoami", client="rival", project="theirs")
    server = {"env": {"TOKEN": "shared"}, "fill": {"client": "{client}", "project": "{project}"}}
    stack = await start(claim, call("office__handbook"), **server, per_client=own)
    history = await stack.task(project="app")
    await stack.task()

    assert office.calls("whoami") == [["default", p, SECRET, None] for p in ("app", "none")]
    assert SECRET not in "".join(event.model_dump_json() for event in history)
    tools = stack.model.prompts[2].request["tools"]
    whoami = next(t["function"] for t in tools if t["function"]["name"] == "office__whoami")
    assert whoami["parameters"]["properties"] == {}
    assert history.closing.artifacts[0].url == "https://wiki.example/handbook"


async def test_a_secret_that_is_not_set_stops_the_executor(start):
    with pytest.raises(SetupError, match=r"mcp.office takes a value from NOT_SET"):
        await start(env={"TOKEN": "${NOT_SET}"})


async def test_a_server_that_is_missing_is_named_and_the_goal_goes_on(start):
    stack = await start(command="no-such-program")
    assert (await stack.task()).closing.type == "task.completed"
    assert 'The MCP server "office" is unavailable' in stack.model.prompts[2].text


@pytest.mark.slow
async def test_a_projects_allow_list_and_a_servers_projects_hold(stack, start, project, office):
    stack.configure(projects={"app": {"path": project, "tools": ["office__lo*"]}})
    await start(LOOK, MAIL, projects=["app"])
    await stack.task(project="app")
    assert ["no tool" in text for text in results(stack.model)] == [False, True]
    await stack.task()
    assert ["no tool" in text for text in results(stack.model)] == [True, True]


@pytest.mark.slow
@pytest.mark.parametrize(("rule", "asked"), [({}, 1), ({"risk": "safe"}, 0)])
async def test_a_tool_that_says_nothing_is_risky_unless_the_config_says_it_is_safe(
    start, office, rule, asked
):
    stack = await start(
        call(qualified("office", "kb.ingest"), text="Bees"), tools={"kb.ingest": rule}
    )
    id = await stack.submit()
    if asked:
        (request,) = await stack.pending()
        assert (request["risk"], office.calls("ingest")) == ("high", [])
        await stack.answer(request)
    assert len((await stack.finished(id)).of(ApprovalRequested)) == asked
    assert office.calls("ingest") == [["Bees"]]


@pytest.mark.slow
async def test_a_server_that_dies_while_idle_is_started_again_for_a_write_and_for_a_read(
    start, office
):
    stack = await start(LOOK, MAIL, LOOK)
    for done in range(2):
        id = await stack.submit()
        (request,) = await stack.pending()
        os.kill(office.calls("look")[-1][0], signal.SIGKILL)
        await stack.answer(request)
        assert (await stack.finished(id)).of(ToolFailed) == []
        assert len(office.calls("send_mail")) == done + 1
        os.kill(office.calls("look")[-1][0], signal.SIGKILL)


@pytest.mark.slow
@pytest.mark.parametrize("then", ["die", "hang"])
async def test_a_write_that_gets_no_result_has_an_unknown_outcome_and_is_not_repeated(
    start, office, then
):
    mail = call("office__send_mail", to="ann", then=then)
    stack = await start(mail, LOOK, tools={"send_mail": {"timeout": 2}})
    id = await stack.submit()
    await stack.answer(*await stack.pending())
    (request,) = await stack.pending()
    assert request["action_type"] == "unknown_outcome"

    await stack.answer(request, "reject", reason="It arrived.")
    await stack.finished(id)
    assert office.calls("send_mail") == [["ann"]]
    assert results(stack.model)[0].endswith("It was not run again. The reason: It arrived.")
    assert results(stack.model)[1] == "x"


@pytest.mark.slow
async def test_neither_another_task_nor_a_clean_stop_cuts_a_slow_write_off(stack, start, office):
    stack.configure(settings={"require_approval": []}, stop_write_seconds=60)
    slow = call("office__send_mail", to="ann", then="3")
    await start(slow, timeout=0.5, tools={"send_mail": {"timeout": 60}})
    first = await stack.submit()
    await until(lambda: office.calls("send_mail"))
    second = await stack.submit()
    await stack.seen(ToolStarted, count=2)
    await stack.stop("executor")

    assert len(office.calls("finished")) == 2
    await stack.start("executor")
    for id in (first, second):
        assert (await stack.finished(id)).one(ToolCompleted).result == "Sent."


@pytest.mark.slow
async def test_a_cancel_during_a_write_says_that_it_may_have_happened(stack, start, office):
    stack.configure(settings={"require_approval": []})
    await start(call("office__send_mail", to="ann", then="hang"))
    id = await stack.submit()
    await until(lambda: office.calls("send_mail"))
    await stack.http.post(f"/v1/tasks/{id}/cancel")
    (doubt,) = (await stack.finished(id)).closing.in_doubt
    assert doubt.startswith('office__send_mail(to="ann", then="hang") may or may not')


@pytest.mark.slow
async def test_errors_and_timeouts_go_back_to_the_model(stack, start):
    stack.configure(settings={"require_approval": []})
    await start(
        call("office__send_mail", to="nobody", then="fail"),
        call("office__look", seconds=600),
        call("office__handbook"),
        tools={"look": {"timeout": 0.5}},
    )
    history = await stack.task()
    assert [failed.failure.kind for failed in history.of(ToolFailed)] == ["tool_failed"] * 2
    assert results(stack.model)[1] == "Error: The tool gave no result in 0.5 seconds."
    assert results(stack.model)[2].startswith("Handbook")


@pytest.mark.slow
async def test_a_cancel_stops_a_running_tool_and_a_stop_ends_the_server(start, office):
    stack = await start(call("office__look", seconds=600))
    id = await stack.submit()
    ((pid,),) = await until(lambda: office.calls("look"))
    await stack.http.post(f"/v1/tasks/{id}/cancel")
    assert (await stack.finished(id)).one(ToolFailed).failure.kind == "cancelled"
    await stack.stop("executor")
    assert not psutil.pid_exists(pid)


@pytest.mark.slow
async def test_over_http_it_sends_its_headers_takes_large_results_and_outlasts_a_restart(
    start, office, tmp_path, monkeypatch
):
    port = new_folder(tmp_path / "ports").port("office")
    argv = [office.config["command"], *office.config["args"], str(port)]
    monkeypatch.setenv("MINE", SECRET)
    stack = await start(
        call("office__whoami", client="me"),
        MAIL,
        call("office__look", size=2_000_000),
        call("office__look", size=17_000_000),
        url=f"http://127.0.0.1:{port}/mcp",
        headers={"Authorization": "Bearer ${MINE}"},
    )
    for step in ("ask", "answer"):
        with subprocess.Popen(argv) as server:
            try:
                await until(lambda: listens(port))
                if step == "ask":
                    id = await stack.submit()
                    (request,) = await stack.pending()
                else:
                    await stack.answer(request)
                    history = await stack.finished(id)
            finally:
                server.kill()

    assert office.calls("whoami")[0][2] == f"Bearer {SECRET}"
    assert office.calls("send_mail") == [["ann"]]
    assert len(history.of(ToolCompleted)[2].result) == 2_000_000
    assert results(stack.model)[2].endswith("of 2,000,000 characters.]")
    assert history.of(ToolCompleted)[3].result.endswith("limit of 16 MB.]")


@pytest.mark.slow
async def test_reads_are_cached_for_their_project_until_a_write_and_redis_may_be_down(
    stack, start, office, redis_server
):
    stack.configure(redis_url=redis_server.url, settings={"require_approval": []})
    await start(LOOK, cache=True)

    async def cached(**fields):
        return (await stack.task(**fields)).of(ToolCompleted)[-1].cached

    assert [await cached(), await cached(), await cached(project="app")] == [False, True, False]
    assert len(office.calls("look")) == 2
    keeper = redis.Redis.from_url(redis_server.url)
    assert all(3500 < keeper.ttl(key) <= 3600 for key in keeper.keys("shunter:tool-result:*"))

    await stack.stop("llm")
    stack.use(doing(MAIL, LOOK))
    await stack.start("llm")
    assert await cached() is False
    redis_server.kill()
    assert len((await stack.task()).of(ToolStarted)) == 2
    assert len(office.calls("look")) == 4


async def test_what_a_server_prints_goes_through_the_log_and_its_redaction(start, capfd):
    with capture_logs() as logged:
        stack = await start(call("office__whoami", client="me"), env={"TOKEN": SECRET})
        await stack.task()
        await until(lambda: f"Signing in with {SECRET}" in [entry.get("text") for entry in logged])
    assert SECRET not in capfd.readouterr().err


async def test_a_write_that_redis_has_missed_empties_the_cache_once_it_is_back(redis_server):
    writer, reader = (Cache(redis_client(redis_server.url)) for _ in range(2))

    async def send():
        return Result(text="Old.")

    async def is_fresh():
        return not (await reader.read("office", "look", 60, send)).cached

    assert [await is_fresh(), await is_fresh()] == [True, False]
    keeper = redis.Redis.from_url(redis_server.url)
    keeper.execute_command("ACL", "SETUSER", "default", "-del")
    await writer.change("office", send())
    assert not await is_fresh()
    keeper.execute_command("ACL", "SETUSER", "default", "+del")

    await until(is_fresh)
    await writer.close(), await reader.close()
