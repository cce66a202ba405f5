"""What leaves the log, and how it reads afterwards."""

import asyncio
from contextlib import suppress
from types import SimpleNamespace

import asyncpg
import pytest

from shunter.ailog.archive import archive
from shunter.ailog.archive.packing import decompress
from shunter.ailog.retention.purging import Purger, ScopeToPurge
from shunter.ailog.retention.sweep import Retention
from shunter.ailog.tables import MIGRATIONS
from shunter.bus import streams, subjects, timers
from shunter.bus.bodies import Bodies
from shunter.bus.records import in_log
from shunter.bus.subjects import LaneId
from shunter.client import Client, ShunterError
from shunter.engine.effects import Effects
from shunter.engine.handler import Delivery
from shunter.executor.tools.effects import RunTool
from shunter.executor.tools.toolbox import Toolbox
from shunter.stores.database import Database
from shunter.testing import call
from shunter_schemas import APPROVALS, LlmStarted, TaskCompleted, TimerSet, ToolRequested
from tests.support.fake_tools import office
from tests.support.scripts import doing, simple
from tests.support.stack import TOKEN
from tests.support.waiting import until

ASK = call("ask_user", question="Which hive?")
LARGE = "bee " * 150_000


@pytest.fixture(autouse=True)
def quick(stack):
    stack.tune(retire_grace=0.1, retention_sweep=0.1)


@pytest.fixture
async def database(stack, postgres_url):
    stack.configure(postgres_url=postgres_url)
    yield (connection := await asyncpg.connect(postgres_url))
    await connection.close()


async def as_user(stack, use):
    def run():
        with Client(str(stack.http.base_url), TOKEN, patience=20) as client:
            return use(client)

    return await asyncio.to_thread(run)


async def start_trimming(stack, **config):
    if stack.services["ailog"]:
        await stack.stop("ailog")
    stack.configure(**config or {"log_retention": "0.1s"})
    await stack.start("ailog")


async def gone(stack, *scopes):
    async def all_gone():
        return not any([await in_log(stack.log, "default", scope) for scope in scopes])

    await until(all_gone, limit=60)


async def bodies(stack):
    info = await stack.log.js.stream_info(f"OBJ_{streams.BODIES}")
    return info.state.bytes // len(LARGE)


async def answered(stack, text="Do it", **fields):
    id = await stack.submit(text, **fields)
    (asked,) = await until(lambda: waiting_in(stack, id))
    await stack.answer(asked, answer="The red one.")
    await stack.finished(id)
    return id


async def waiting_in(stack, id):
    reply = await stack.http.get("/v1/approvals", params={"task": id, "state": "pending"})
    return reply.json()["items"]


@pytest.mark.slow
async def test_ended_tasks_leave_the_log_past_one_that_waits_and_read_the_same(stack, database):
    await stack.run(doing(ASK))
    early = await answered(stack, task_id="early", metadata={"large": LARGE})
    waiting = await stack.submit()
    await stack.pending()
    late = await answered(stack, conversation="c")
    call = (await stack.chat("auto")).headers["x-shunter-call"]
    await stack.log.js.publish(subjects.submit("default"), b"{")

    def read(client):
        return [
            (client.task(id), [*client.history(id)], [*client.approvals(task=id)])
            for id in (early, late)
        ]

    before, first = await as_user(stack, read), await in_log(stack.log, "default", waiting)
    assert await bodies(stack)
    await start_trimming(stack)
    await gone(stack, early, late, call)
    await stack.http.get((await stack.http.post("/v1/sign-in-links")).json()["path"])
    assert "Ask: " in (await stack.http.get("/ui/@default/tasks/early")).text
    assert "Prompt" in (await stack.http.get("/ui/@default/tasks/early/parts/g1-call-1")).text

    async def scopes_left():
        return {envelope.subject for envelope in await stack.history()} == {waiting}

    await until(scopes_left)
    assert (await stack.log.js.stream_info(subjects.LOG)).state.first_seq == first[0].seq
    assert await bodies(stack) == 0
    assert await as_user(stack, read) == before
    assert await as_user(stack, lambda c: [*c.events(early)]) == before[0][1]
    assert await as_user(stack, lambda c: [a.task for a in c.approvals()]) == [waiting]
    assert (await stack.http.post(f"/v1/tasks/{early}/cancel")).status_code == 409
    assert (await stack.answer({"id": f"{early}.1"})).status_code == 409
    assert len(await as_user(stack, lambda c: [*c.turns("c")])) == 1

    assert await stack.submit(task_id="early", metadata={"large": LARGE}) == early
    another = await stack.http.post("/v1/tasks", json={"task_id": "early", "text": "Other"})
    assert (another.status_code, "another request" in another.text) == (409, True)
    assert await in_log(stack.log, "default", early) == []

    end = before[1][1][-1].seq
    fork = await as_user(stack, lambda c: c.wait(c.fork(late, end)))
    assert (fork.state, fork.answer) == ("completed", before[1][0].answer)
    assert await as_user(stack, lambda c: [*c.ai_log(fork.id)]) == []

    await stack.answer((await stack.pending())[0], answer="Any.")
    assert (await as_user(stack, lambda c: c.wait(waiting))).state == "completed"
    await gone(stack, waiting)


async def test_retention_stops_although_a_sweep_swallows_the_cancellation(
    stack, open_log, monkeypatch
):
    async def sweep(_):
        sweeping.set()
        with suppress(asyncio.CancelledError):  # As `wait_for` may, before Python 3.12.
            await asyncio.Event().wait()

    monkeypatch.setattr(Retention, "sweep", sweep)
    log = await open_log(stack.config)  # The stack's own is older than `quick`.
    sweeping, followers = asyncio.Event(), SimpleNamespace(keep_resending=asyncio.Event().wait)
    job = asyncio.create_task(Retention(log, stack.config, None, followers).run())
    await sweeping.wait()
    job.cancel()
    await until(lambda: job.done())


async def test_a_trim_leaves_a_follower_all_of_a_tasks_copies_or_none(stack):
    async def resend(scope, type):
        await stack.log.js.publish(subjects.resent("acme", scope, type), b"{}")

    await stack.run(simple("Hi."))
    await resend("cut", "task.submitted")
    await stack.finished(id := await stack.submit())
    await resend("cut", "task.completed")
    await Purger(stack.log).purge([ScopeToPurge.of(await in_log(stack.log, "default", id))])

    assert await in_log(stack.log, "default", id) == []
    assert [entry.subject async for entry in stack.log.read(subjects.resent())] == [
        subjects.resent("acme", "cut", type) for type in ("task.submitted", "task.completed")
    ]


async def test_a_late_message_does_not_reopen_a_purged_task(stack, database, monkeypatch):
    tools = office()
    monkeypatch.setattr("shunter.executor.worker.Sources", lambda *_: tools)
    await stack.run(doing(call("mail__send", to="ann")))
    id = await answered_with_leave(stack)
    entries = await in_log(stack.log, "default", id)
    request = next(e for e in entries if subjects.type_of(e.subject) == ToolRequested.type)
    cause = await stack.log.envelope(request)
    await start_trimming(stack)
    await gone(stack, id)
    end = await stack.log.end()

    # As a replica would that was frozen with the message in hand, and a deadline that falls due.
    log = stack.services["executor"][0].log
    handler = Effects(log, RunTool(Toolbox(log, stack.config, tools)))
    await handler.handle(Delivery(request.seq, request.subject, request.payload, None, 1, None))
    timer = TimerSet(name="deadline-1", seconds=0, owner=APPROVALS)
    await timers.schedule(stack.log, LaneId("default", id, APPROVALS.lane), cause, timer)

    async def timer_heard():
        return (await stack.log.js.stream_info(subjects.TIMERS)).state.messages == 0

    await until(timer_heard)
    assert (len(tools.ran), await stack.log.end()) == (1, end)


async def answered_with_leave(stack):
    id = await stack.submit()
    await stack.answer((await stack.pending())[0])
    await stack.finished(id)
    return id


@pytest.mark.slow
async def test_a_crowded_log_is_trimmed_early_and_nothing_unarchived_is(stack, database):
    stack.tune(brief_retention=0)
    await stack.run(simple("Hi."))
    await stack.start("ailog")
    await database.execute("ALTER TABLE archive ADD CONSTRAINT no CHECK (first_seq > 1)")
    first, second = [(await stack.task())[0].subject for _ in range(2)]

    await stack.stop("ailog")
    stack.tune(crowded_share=0)
    await stack.start("ailog")
    await gone(stack, second)
    assert await in_log(stack.log, "default", first)
    (dead,) = await until(lambda: as_user(stack, lambda c: [*c.dead_letters()]))
    assert (dead.task, dead.letter.queue) == (first, "ailog")
    assert (await stack.http.post(f"/v1/dead-letters/{dead.id}/redrive")).status_code == 409

    await database.execute("ALTER TABLE archive DROP CONSTRAINT no")
    await gone(stack, first)
    assert (await as_user(stack, lambda c: c.task(first))).text == "Do it"


@pytest.mark.slow
@pytest.mark.parametrize("trimmed", [False, True])
async def test_a_deleted_task_leaves_nothing_and_never_runs_again(stack, database, trimmed):
    await stack.run(doing(ASK))
    await stack.start("ailog")
    other = await answered(stack)
    id = await stack.submit("A secret", task_id="t", metadata={"large": LARGE})
    (asked,) = await stack.pending()
    assert (await stack.http.delete("/v1/tasks/t")).status_code == 409
    await stack.answer(asked, answer="The red one.")
    await stack.finished(id)
    if trimmed:
        await start_trimming(stack)
        await gone(stack, id)
    await stack.http.get((await stack.http.post("/v1/sign-in-links")).json()["path"])
    for _ in range(2):
        assert "A secret" in (await stack.http.get("/ui/@default/tasks/t")).text

    await as_user(stack, lambda c: c.delete_task(id))
    await gone(stack, id)
    assert (await stack.http.get("/ui/@default/tasks/t")).status_code == 404
    for table, column in {"archive": "scope", "tasks": "id", "ai_log": "task"}.items():
        assert {row[0] for row in await database.fetch(f"SELECT {column} FROM {table}")} == {other}
    assert await Bodies(stack.log.nc, streams.BODIES).listed() == []
    assert await as_user(stack, lambda c: [*c.approvals(task=id)]) == []
    again = await stack.http.post("/v1/tasks", json={"task_id": "t", "text": "Again"})
    assert (again.status_code, "was deleted" in again.text) == (409, True)
    with pytest.raises(ShunterError, match='no task "t"'):
        await as_user(stack, lambda c: c.task(id))


async def test_the_index_and_the_ai_log_are_rebuilt_from_the_archive(stack, database, postgres_url):
    await stack.run(simple("Hi \0."))
    await start_trimming(stack)
    ids = [await stack.submit() for _ in range(3)]
    await until(
        lambda: database.fetchval("SELECT count(*) = 3 FROM tasks WHERE state = 'completed'")
    )
    await gone(stack, *ids)

    def read(client):
        return [*client.tasks()], [*client.ai_log()]

    before = await as_user(stack, read)
    await database.execute("TRUNCATE ai_log; UPDATE tasks SET state = 'failed', error = 'Wrong'")
    own = Database(postgres_url, MIGRATIONS)
    steps = [count async for count in archive.rebuild(own, batch=2)]
    await own.close()
    events = await as_user(stack, lambda c: sum(len([*c.history(id)]) for id in ids))
    assert (len(steps), sum(steps)) == (2, events)
    assert await database.fetchval("SELECT sum(calls) FROM usage") == 6
    assert await as_user(stack, read) == before
    assert len(before[1]) == 6


@pytest.mark.slow
async def test_a_dead_letters_task_is_redriven_once_without_repeating_a_write(
    stack, database, monkeypatch
):
    tools = office()
    monkeypatch.setattr("shunter.executor.worker.Sources", lambda *_: tools)
    await stack.run(doing(call("mail__send", to="ann")))
    await stack.start("ailog")
    with monkeypatch.context() as bug:
        bug.setattr("shunter.executor.goal.tool_calls.after_run", lambda *_: {}["a bug"])
        id = await answered_with_leave(stack)

    (dead,) = await until(lambda: as_user(stack, lambda c: [*c.dead_letters()]))
    assert (dead.task, "a bug" in dead.letter.traceback) == (id, True)
    assert await as_user(stack, lambda c: c.dead_letter(dead.id)) == dead
    fork, again = await as_user(stack, lambda c: (c.redrive(dead.id), c.redrive(dead.id)))
    history = await stack.finished(fork)
    assert (again, type(history.closing), len(tools.ran)) == (fork, TaskCompleted, 1)
    assert [each.action for each in history.of(LlmStarted)] == ["act"]


async def test_old_calls_keep_their_figures_and_a_dead_follower_holds_nothing_back(stack, database):
    async def rows():
        return (await stack.http.get("/v1/ai-log", params={"action": "chat"})).json()["items"]

    async def only_figures():
        return [row for row in await rows() if not row["user_prompt"]]

    await stack.run(simple("Hello."))
    await stack.http.post("/v1/clients", json={"name": "acme"})
    for client in ("acme", "default"):
        follower = {"durable_name": subjects.follower(client), "ack_policy": "explicit"}
        types = [subjects.events(client, type="llm.completed")]
        await stack.log.js.add_consumer(subjects.LOG, filter_subjects=types, **follower)
    await stack.chat("scripted", headers={"X-Shunter-Client": "acme"})
    await stack.chat("scripted", "A private question. " * 50)
    task = await stack.task()

    await start_trimming(stack, archive_retention={"call_text": "0.1s"})

    async def both():
        return len(await only_figures()) == 2

    await until(both)
    assert all(row["total_tokens"] and row["content"] is None for row in await rows())
    parts = await database.fetch("SELECT data FROM parts")
    assert not any(b"private" in decompress(part["data"]) for part in parts)
    assert all(row["user_prompt"] for row in await stack.rows(task[0].subject, 2))


async def test_one_clients_follower_keeps_only_its_own_tasks_in_the_log(stack, database):
    await stack.run(simple("Hello."))
    await stack.http.post("/v1/clients", json={"name": "acme"})
    follower = {"durable_name": subjects.follower("acme"), "ack_policy": "explicit"}
    await stack.log.js.add_consumer(
        subjects.LOG, filter_subjects=[subjects.events("acme")], **follower
    )
    acme = {"X-Shunter-Client": "acme"}
    await stack.http.post("/v1/tasks", json={"text": "Hi", "task_id": "theirs"}, headers=acme)
    await stack.finished("theirs")
    await stack.task(task_id="ours")

    await start_trimming(stack)

    await gone(stack, "ours")
    assert await in_log(stack.log, "acme", "theirs")
