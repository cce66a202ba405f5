"""A backup of servers that people run themselves."""

import asyncio
import re
from datetime import UTC, datetime

import asyncpg
import pytest

from shunter import backup
from shunter.backup import snapshots
from shunter.base.errors import SetupError
from shunter.bus import streams, subjects
from shunter.bus.queues import QUEUES
from shunter.bus.records import in_log
from shunter.bus.retired import RetiredScopes
from shunter.engine.consumer import Queue
from shunter.hosting.replicas import has_replica
from shunter.testing import call
from shunter_schemas import ApprovalResolved, ToolRequested
from tests.support.access import items, key, ok
from tests.support.fake_tools import office
from tests.support.scripts import direct, doing
from tests.support.stack import TASK_WORKERS
from tests.support.waiting import until

MAIL = call("mail__send", to="ann")
pytestmark = pytest.mark.slow


@pytest.fixture
def tools(stack, postgres_url, monkeypatch):
    stack.configure(postgres_url=postgres_url)
    monkeypatch.setattr("shunter.executor.worker.Sources", lambda *_: tools)
    return (tools := office())


async def is_quiet(database):
    """PostgreSQL finishes the last statement of a worker that has stopped."""
    return not await database.fetchval(
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"
        " AND backend_type = 'client backend' AND state <> 'idle' AND pid <> pg_backend_pid()"
    )


@pytest.fixture
def restore(stack, postgres_url, open_log, tmp_path):
    async def idle():
        return not any([await has_replica(stack.log.js, name) for name in QUEUES])

    async def restore(meanwhile=None):
        """Stop the system, and make it anew from a backup: the one that is there, or a new one."""
        running = [name for name in (*TASK_WORKERS, "ailog") if stack.services[name]]
        await asyncio.gather(*map(stack.stop, [*running, "gateway"]))
        await until(idle)
        if not (tmp_path / "saved").exists():
            await backup.save(stack.config, tmp_path / "saved")
        for name in await snapshots.names(stack.log.js):
            await stack.log.js.delete_stream(name)
        database = await asyncpg.connect(postgres_url)
        await until(lambda: is_quiet(database))
        await database.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        await database.close()
        if meanwhile:
            await meanwhile()
        restored = await backup.load(stack.config, tmp_path / "saved")
        stack.log = await open_log(stack.config)  # The old one remembers events that are gone.
        await stack.run()
        return restored

    return restore


@pytest.mark.parametrize("stalled", ["tools", "executor"])
async def test_a_write_that_was_approved_at_the_backup_is_put_to_a_person_after_a_restore(
    stack, tools, restore, tmp_path, monkeypatch, stalled
):
    with monkeypatch.context() as patch:
        of_events = Queue.of_events
        patch.setattr(Queue, "of_events", lambda q: of_events("tools-x" if q == "tools" else q))
        await stack.run(doing(MAIL))
    id = await stack.submit()
    (asked,) = await stack.pending()
    if stalled == "executor":
        await stack.stop("executor")
    await stack.answer(asked)
    await stack.seen(ToolRequested if stalled == "tools" else ApprovalResolved)

    await restore()

    (doubt,) = await stack.pending()
    assert (doubt["task"], doubt["action_type"], tools.ran) == (id, "unknown_outcome", [])


async def test_any_write_that_may_have_run_since_the_backup_asks_with_a_warning(
    stack, tools, restore
):
    await stack.run(doing(MAIL))
    waiting = await stack.submit()
    (asked,) = await stack.pending()
    await stack.stop("triage")
    await ok(stack.http.patch("/v1/settings", json={"require_approval": []}))
    await stack.submit("It has not come to its write.")
    await stack.log.nc.request("shunter.submit.default", b'{"text": "It is in the inbox."}')
    due = {"text": "It falls due.", "at": datetime.now(UTC).isoformat()}
    await ok(stack.http.post("/v1/schedules", json=due))
    kept, revoked = await key(stack.http, "acme"), await key(stack.http, "acme")
    await ok(stack.http.delete(f"/v1/keys/{revoked.id}"))

    restored = await restore()

    assert (restored.open_tasks, [each.id for each in restored.keys]) == (4, [kept.id])
    requests = await stack.pending(4)
    assert all("may have run since" in request["impact"] for request in requests)
    assert tools.ran == []
    await ok(stack.answer(asked))
    assert (await stack.finished(waiting)).closing.type == "task.completed"
    assert (await stack.task("A new one needs no warning.")).closing.type == "task.completed"
    assert len(tools.ran) == 2


@pytest.mark.usefixtures("with_ailog")
async def test_a_backup_made_under_load_loses_no_task_and_repeats_no_write(
    stack, tools, restore, tmp_path
):
    def mail(prompt):
        return call("mail__send", to=re.findall(r"n\d+-\d+", prompt.text)[-1])

    async def submit_while_saving(lane):
        while not saved:
            id = f"n{lane}-{len(accepted)}"
            large = {"metadata": {"large": "bee " * 150_000}} if lane == 0 else {}
            accepted.append(await stack.submit(id, task_id=id, conversation=f"c{lane}", **large))
            await stack.finished(id)

    async def all_ended():
        for asked in await items(stack.http, "/v1/approvals?state=pending"):
            await stack.answer(asked, "reject")
        listed = await items(stack.http, "/v1/tasks?limit=200")
        submitted = await stack.log.count(subjects.events(type="task.submitted"))
        return len(listed) == submitted and all(task["closed_at"] for task in listed) and listed

    stack.configure(settings={"require_approval": []}, takeover_seconds=5)
    await stack.run(direct().when(lambda prompt: prompt.last == "Done.", "Sent.").when("", mail))
    accepted, saved = [], False
    async with asyncio.TaskGroup() as load:
        for lane in range(6):
            load.create_task(submit_while_saving(lane))
        await until(lambda: len(accepted) > 14, limit=90)
        before = set(accepted)
        saved = await backup.save(stack.config, tmp_path / "saved")
    assert (tmp_path / "saved" / f"{subjects.LOG}.tail").stat().st_size

    assert (await restore()).open_tasks
    await stack.start("ailog")

    tasks = await until(all_ended, limit=120)
    assert before <= {task["id"] for task in tasks} <= set(accepted)
    assert sorted(arguments["to"] for _, arguments in tools.ran) == sorted(accepted)
    for task in tasks:
        await stack.finished(task["id"])
    for lane in range(6):
        turns = await items(stack.http, f"/v1/conversations/c{lane}/turns")
        assert len(turns) == sum(task["conversation"] == f"c{lane}" for task in tasks)
        assert (await stack.turn(f"n{lane}-999", f"c{lane}"))["state"] == "completed"
    assert await items(stack.http, "/v1/dead-letters") == []


@pytest.mark.usefixtures("with_ailog")
@pytest.mark.parametrize("step", ["snapshots.load", "tails.load", "flag_open_writes"])
async def test_a_restore_that_was_cut_off_starts_no_worker_and_can_be_run_again(
    stack, tools, restore, tmp_path, monkeypatch, step
):
    async def cut_off():
        with monkeypatch.context() as patch:
            patch.setattr(f"shunter.backup.{step}", None)
            with pytest.raises(TypeError):
                await backup.load(stack.config, tmp_path / "saved")
        with pytest.raises(SetupError, match="Run `shunter restore` again"):
            await streams.set_up(stack.log.nc, stack.config)

    await stack.run(doing(MAIL))
    await ok(stack.http.post("/v1/schedules", json={"text": "Tick", "cron": "0 3 1 1 *"}))
    await stack.rows(await stack.submit(), 1)
    await stack.pending()

    await restore(cut_off)

    (asked,) = await stack.pending()
    assert "may have run since" in asked["impact"]
    assert len(await items(stack.http, "/v1/schedules")) == 1


@pytest.mark.usefixtures("with_ailog")
async def test_a_scope_that_was_being_purged_during_the_backup_still_leaves(
    stack, tools, restore, postgres_url
):
    async def is_noted_as_purged():
        return await database.fetchval("DELETE FROM logged_scopes RETURNING true")

    async def has_left():
        return not await in_log(stack.log, "default", "t")

    await stack.run(direct().when("", "Hi."))
    await stack.task(task_id="t")
    database = await asyncpg.connect(postgres_url)
    await until(is_noted_as_purged)
    await database.close()
    await RetiredScopes(stack.log.js).add("default", "t")

    await restore()

    stack.tune(retire_grace=0.1, retention_sweep=0.1)
    stack.configure(log_retention="0.1s")
    await stack.start("ailog")
    await until(has_left)
