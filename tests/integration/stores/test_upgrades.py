"""Rows that the first release stored are whole after the migrations."""

import asyncpg
import pytest

from shunter.ailog.tables import MIGRATIONS as AILOG
from shunter.backup import tables
from shunter.bus import subjects
from shunter.bus.queries import ask
from shunter.bus.records import events_of
from shunter.bus.retired import RetiredScopes
from shunter.llm.money.ledger import this_month
from shunter.llm.money.table import MIGRATIONS as LEDGER
from shunter.stores.database import Database
from shunter_schemas import GetUsage, ListCopies
from tests.support.access import ok
from tests.support.scripts import simple


async def test_the_first_releases_tasks_and_spending_are_still_there(stack, postgres_url):
    for migrations in (AILOG, LEDGER):
        database = Database(postgres_url, migrations, "1")
        assert await database.available()
        await database.close()
    connection = await asyncpg.connect(postgres_url)
    await connection.execute(
        f"""
        INSERT INTO tasks (client, id, seq, state, text, priority, answer)
        VALUES ('default', 'old', 1, 'completed', 'Hi', 'foreground', 'Hello');
        INSERT INTO ledger
        VALUES ('default', 'old', 'call', 1, '{this_month()}', 'm', 'planner', NULL, 7, true, false)
        """
    )
    await connection.close()

    stack.use(simple("Hi."))
    await stack.serve_models(postgres_url=postgres_url)
    await stack.start("ailog")
    (task,) = (await stack.http.get("/v1/tasks")).json()["items"]
    assert (task["state"], task["answer"], task["artifacts"]) == ("completed", "Hello", [])
    costs = (await stack.http.get("/v1/costs")).json()
    assert (costs["spent_usd"], costs["allowed_usd"], costs["remaining_usd"]) == (7, 0, 43)


@pytest.mark.parametrize("from_backup", [False, True])
async def test_an_archive_of_single_events_is_packed_and_reads_the_same(
    stack, postgres_url, tmp_path, from_backup
):
    await stack.run(simple("Hi."))
    first = (await stack.task("bee " * 500))[0].subject
    fork = (await ok(stack.http.post(f"/v1/tasks/{first}/fork", json={"at": 0})))["id"]
    await stack.finished(fork)
    events = {
        seq: e
        for id in (first, fork)
        for seq, e in (await events_of(stack.log, "default", id)).items()
    }
    stack.configure(postgres_url=postgres_url)
    connection = await as_the_first_release_stored(postgres_url, events)
    if from_backup:
        saved = await tables.save(connection, tmp_path, tables.FROM_THE_LOG)
        await connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        await tables.load(stack.config, tmp_path, saved)
    await connection.close()
    await stack.log.js.purge_stream(subjects.LOG)
    for id in (first, fork):
        await RetiredScopes(stack.log.js).add("default", id)

    await stack.start("ailog")
    archived = [await events_of(stack.log, "default", id) for id in (first, fork)]
    assert archived[0] | archived[1] == events
    answer = (await stack.rows(first, 2))[-1]
    assert (answer["user_prompt"].count("bee"), answer["content"]) == (500, "Hi.")
    usage = await ask(stack.log.nc, GetUsage(client="default"))
    assert [caller.calls for caller in usage.by_caller] == [4]
    copies = await ask(stack.log.nc, ListCopies(client="default", task=first))
    assert [copy.name for copy in copies.items] == [fork]


async def as_the_first_release_stored(url, events):
    database = Database(url, AILOG, "1")
    assert await database.available()
    await database.close()
    connection = await asyncpg.connect(url)
    for seq, e in events.items():
        await connection.execute(
            "INSERT INTO events VALUES ('default', $1, $2, $3, $4, $5)",
            *(e.subject, seq, e.type, e.model_dump_json(), e.time),
        )
        if e.type == "task.submitted":
            row = "INSERT INTO tasks (client, id, seq) VALUES ('default', $1, $2)"
            await connection.execute(row, e.subject, seq)
        if e.type == "llm.started":
            await connection.execute(
                """INSERT INTO ai_log (client, task, call, attempt, status, id, time, action, model,
                model_id) VALUES ('default', $1, $2, 1, 'success', $3, $4, 'a', 'm', 'm')""",
                *(e.subject, e.lane, seq, e.time),
            )
    return connection
