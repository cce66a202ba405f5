import json
import random

import asyncpg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlmodel import SQLModel

from shunter.ailog.archive import storing
from shunter.ailog.archive.rows import writes_for
from shunter.ailog.retention.purging import Purger
from shunter.ailog.tables import MIGRATIONS
from shunter.bus import subjects
from shunter.bus.records import in_archive
from shunter.stores.database import Database
from shunter.testing import REFERENCE_TASK, Gate, Reply, error, reference_model
from shunter_schemas import DeadLetter, TaskCompleted
from tests.support.scripts import simple
from tests.support.waiting import until

pytestmark = pytest.mark.usefixtures("with_ailog")


@pytest.fixture
def sql(postgres_url):
    async def sql(statement):
        connection = await asyncpg.connect(postgres_url)
        try:
            return [tuple(row) for row in await connection.fetch(statement)]
        finally:
            await connection.close()

    return sql


async def caught_up(stack):
    async def all_written():
        return await Purger(stack.log).written() == await stack.log.end()

    await until(all_written)


async def items(stack, path, **params):
    return (await stack.http.get(path, params=params)).json()["items"]


async def test_a_row_goes_from_pending_to_success_with_all_its_fields(stack):
    model = simple(Reply("It excludes.", gate=(gate := Gate())))
    stack.use(model, usd_per_million_input=3, usd_per_million_output=15, temperature=0.1)
    await stack.run()
    id = await stack.submit("What does a mutex do?")

    (pending,) = await until(lambda: items(stack, "/v1/ai-log", task=id, action="answer"))
    assert (pending["status"], pending["content"]) == ("pending", None)
    gate.open()
    await stack.finished(id)
    triage, row = await stack.rows(id, 2)

    asked = model.prompts[-1]
    tokens = len(asked.text) // 4 + 1
    expected = {
        "id": pending["id"],
        "time": pending["time"],
        "client": "default",
        "task": id,
        "status": "success",
        "action": "answer",
        "attempt": 1,
        "error": None,
        "model": "scripted",
        "model_version": "scripted-1",
        "temperature": 0.1,
        "system_prompt": asked.messages[0]["content"],
        "user_prompt": "What does a mutex do?",
        "content": "It excludes.",
        "finish_reason": "stop",
        "prompt_tokens": tokens,
        "completion_tokens": 4,
        "total_tokens": tokens + 4,
        "cost_usd": (tokens * 3 + 4 * 15) / 10**6,
    }
    assert {name: row[name] for name in expected} == expected
    assert [m["content"] for m in row["request"]["messages"]] == [
        m["content"] for m in asked.messages
    ]
    assert row["response"]["text"] == "It excludes."
    assert row["duration_ms"] >= 0

    await caught_up(stack)
    view = (await stack.http.get(f"/v1/tasks/{id}")).json()
    assert view["cost_usd"] == pytest.approx(triage["cost_usd"] + row["cost_usd"])
    assert await items(stack, "/v1/tasks") == [view]


async def test_the_reference_task_has_12_rows_and_its_events_are_archived(stack, sql):
    await stack.run(reference_model())
    history = await stack.task(REFERENCE_TASK, project="app")
    await caught_up(stack)

    rows = await items(stack, "/v1/ai-log", task=history[0].subject)
    assert [row["status"] for row in rows] == ["success"] * 12
    archived = await in_archive(stack.log, "default", history[0].subject)
    assert [e.payload.decode() for e in archived] == [event.model_dump_json() for event in history]
    assert await sql("SELECT count(*) FROM archive") == [(1,)]


async def test_the_attempt_of_a_lost_worker_ends_as_an_error(stack):
    await stack.run(simple(Reply("Half", gate=(gate := Gate())), "Whole."))
    id = await stack.submit()
    await until(lambda: gate.held)
    await stack.stop("llm")
    await stack.start("llm")
    await stack.finished(id)
    rows = [(row["attempt"], row["status"], row["error_kind"]) for row in await stack.rows(id, 3)]
    assert rows[1:] == [(1, "error", "interrupted"), (2, "success", None)]


async def test_events_written_again_and_in_any_order_give_the_same_rows(stack, sql, postgres_url):
    async def tables():
        names = ("usage", "tasks", "ai_log")
        return [sorted(await sql(f"SELECT row_to_json(t)::text FROM {name} t")) for name in names]

    await stack.run(simple(error(503, retry_after=0), "Hi."))
    await stack.task()
    await caught_up(stack)
    in_order = await tables()
    await sql("TRUNCATE usage, tasks, ai_log")

    entries = [
        entry async for entry in stack.log.read(subjects.events()) if "delta" not in entry.subject
    ]
    database = Database(postgres_url, MIGRATIONS)
    for entry in [*reversed(entries), *random.Random(1).sample(entries, len(entries))]:
        writes = writes_for(entry.seq, await stack.log.envelope(entry))
        async with storing.locked_transaction(database) as connection:
            await storing.store(connection, list(writes))
    await database.close()
    assert await tables() == in_order


async def test_tasks_complete_while_postgres_is_stopped_and_the_log_catches_up(
    stack, postgres_server
):
    await stack.run(reference_model())
    postgres_server.stop()
    try:
        id = await stack.submit(project="app")
        assert isinstance((await stack.finished(id)).closing, TaskCompleted)
        assert (await stack.http.get(f"/v1/tasks/{id}")).json()["state"] == "completed"
        response = await stack.http.get("/v1/ai-log")
        assert (response.status_code, "PostgreSQL" in response.json()["detail"]) == (503, True)
        await until(lambda: not stack.services["ailog"][0].ready)
    finally:
        postgres_server.start()
    assert len(await stack.rows(id, 12)) == 12
    assert (await stack.history()).of(DeadLetter) == []


async def test_nul_and_half_surrogates_are_stored_and_whole_emoji_survive(stack):
    await stack.run(simple(Reply(["nul \0, half \ud83d, ", "split \ud83d", "\udc1d"])))
    body = json.dumps({"text": "a\0b \udc1d 🐝", "metadata": {"k\0": "\0\ud83d"}})
    id = (await stack.http.post("/v1/tasks", content=body)).json()["id"]
    assert (await stack.finished(id)).closing.answer == "nul \0, half �, split 🐝"

    row = (await stack.rows(id, 2))[-1]
    assert (row["user_prompt"], row["content"]) == ("a␀b � 🐝", "nul ␀, half �, split 🐝")
    assert row["request"]["messages"][-1]["content"] == "a\0b � 🐝"
    await caught_up(stack)
    assert (await items(stack, "/v1/tasks"))[0]["metadata"] == {"k\0": "\0�"}
    assert await items(stack, "/v1/ai-log", action="\0") == []


@pytest.mark.slow
async def test_a_row_that_postgres_refuses_holds_up_neither_its_batch_nor_its_task(stack, sql):
    stack.tune(handler_retry=0.01)
    await sql("ALTER TABLE ai_log ADD CHECK (task <> 'refused' OR action <> 'answer')")
    await stack.run(simple(lambda prompt: prompt.last))
    refused, fine = await stack.submit(task_id="refused"), await stack.submit("Fine.")

    await stack.seen(DeadLetter, refused)
    assert isinstance((await stack.finished(refused)).closing, TaskCompleted)
    assert (await stack.rows(fine, 2))[-1]["content"] == "Fine."


async def test_lists_are_paged_and_filtered(stack):
    await stack.run(simple(lambda prompt: error(400) if prompt.last == "2" else "Hi."))
    for n in range(5):
        await stack.task(str(n), task_id=f"t{n}", project="app" if n == 4 else None)
    await caught_up(stack)

    pages, params = [], {"limit": 2}
    while params.get("cursor", True):
        page = (await stack.http.get("/v1/tasks", params=params)).json()
        pages.append([task["id"] for task in page["items"]])
        params["cursor"] = page["next"]
    assert pages == [["t4", "t3"], ["t2", "t1"], ["t0"]]
    assert [task["id"] for task in await items(stack, "/v1/tasks", state="failed")] == ["t2"]
    assert [task["id"] for task in await items(stack, "/v1/tasks", project="app")] == ["t4"]
    assert [row["task"] for row in await items(stack, "/v1/ai-log", status="error")] == ["t2"]
    assert [row["task"] for row in await items(stack, "/v1/ai-log", limit=3)] == ["t4", "t4", "t3"]


async def test_the_migrations_give_the_tables_of_the_models(postgres_url):
    def differences(connection):
        optional = {"include_name": lambda name, *_: name != "tasks_words"}
        options = {"version_table": "ailog_version", **optional}
        context = MigrationContext.configure(connection, opts=options)
        return compare_metadata(context, SQLModel.metadata)

    database = Database(postgres_url, MIGRATIONS)
    async with database.transaction() as connection:
        assert await connection.run_sync(differences) == []
    await database.close()


async def test_a_replica_goes_on_when_a_newer_one_has_migrated_further(sql, postgres_url):
    await sql("UPDATE ailog_version SET version_num = 'from-the-future'")
    database = Database(postgres_url, MIGRATIONS)
    assert await database.available()
    await database.close()
