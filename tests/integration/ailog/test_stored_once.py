"""A prompt is stored once, a call can be let go of, and its figures stay."""

import asyncio
import random
from itertools import pairwise

import asyncpg
import pytest

from shunter.ailog.archive.packing import decompress
from shunter.bus import subjects
from shunter.bus.queries import ask
from shunter.bus.records import in_archive, in_log
from shunter.client import Client
from shunter.testing import Gate, Reply, ScriptedModel, call
from shunter_schemas import LlmRequested, LlmStarted, ReadArchive
from tests.support.access import items, ok
from tests.support.scripts import direct, simple
from tests.support.stack import TOKEN, said, sse
from tests.support.waiting import until


def noise(seed, size):
    """Text that no compression shrinks by more than half."""
    return random.Random(seed).randbytes(size // 2).hex("\n", 40)


@pytest.fixture
async def database(stack, postgres_url):
    stack.tune(retire_grace=0.1, retention_sweep=0.1)
    stack.configure(postgres_url=postgres_url)
    yield (connection := await asyncpg.connect(postgres_url))
    await connection.close()


async def serve(stack, model=None, **config):
    stack.use(model or ScriptedModel().when("", "Hi."), context=200_000)
    await stack.serve_models(**config)
    await stack.start("ailog")


async def chat(stack, *texts, headers=None):
    """Gives the call's scope, once its row is whole."""
    body = {"model": "scripted", "messages": [{"role": "user", "content": t} for t in texts]}
    response = await stack.http.post("/v1/chat/completions", json=body, headers=headers)
    said(response)
    return response.headers["x-shunter-call"]


async def left_the_log(stack, scope):
    await until(stack._has_every_record)

    async def is_gone():
        return not await in_log(stack.log, "default", scope)

    await until(is_gone, limit=60)


async def calls_counted(stack):
    return sum(each["calls"] for each in (await ok(stack.http.get("/v1/costs")))["by_caller"])


async def test_a_goals_requests_add_only_what_is_new_and_read_whole(stack, project):
    for n in range(8):
        (project / f"{n}.txt").write_text(noise(n, 3000))
    model = direct().when("", *(call("read_file", path=f"{n}.txt") for n in range(8)), "Read.")
    stack.use(model, context=200_000)
    await stack.run()
    history = await stack.task(noise("task", 3000), project="app")

    last = history.of(LlmRequested)[-1].chat
    assert [m.content for m in last.messages if m.role == "tool"] == model.prompts[-1].tool_results
    assert history.of(LlmStarted)[-1].chat == last
    entries = await in_log(stack.log, "default", history[0].subject)
    prompts = b"".join(e.payload for e in entries if ".llm." in e.subject)
    texts = noise("task", 3000), noise(0, 3000), noise(7, 3000)
    # Triage's prompt has the task too, in a message of its own.
    assert [prompts.count(text.split("\n")[10].encode()) for text in texts] == [2, 1, 1]
    async with sse(stack.http, f"/v1/tasks/{history[0].subject}/events") as frames:
        sent = [event async for _, type, event in frames if type == "llm.started"][-1]
    assert (sent["dataversion"], sent["data"]["chat"]) == (3, last.model_dump(mode="json"))


async def test_the_archive_gives_each_page_of_a_task_as_the_log_did(stack, project, database):
    (project / "a.txt").write_text(noise(1, 3000))
    await stack.run(direct().when("", *(call("read_file", path=p) for p in "ab"), "Read."))
    await stack.start("ailog")
    history = await stack.task(noise("task", 3000), project="app")
    id = history[0].subject
    logged = await in_log(stack.log, "default", id)
    await until(lambda: in_archive(stack.log, "default", id))

    for before, entry in pairwise(logged):
        query = ReadArchive(client="default", task=id, cursor=str(before.seq), limit=1)
        (archived,) = (await ask(stack.log.nc, query)).items
        assert archived.event.encode() == await stack.log.body(entry)
    assert b'"continues":' in decompress(await database.fetchval("SELECT events FROM archive"))


async def test_an_agents_history_is_kept_once_and_goes_with_its_last_call(stack, database):
    stack.tune(brief_retention=0)
    await serve(stack)
    history = [noise(n, 4000) for n in range(6)]
    scopes = [await chat(stack, *history[: n + 1]) for n in range(6)]
    await left_the_log(stack, scopes[-1])

    assert await database.fetchval("SELECT count(*) FROM parts") == 6
    assert await database.fetchval("SELECT max(length(events)) FROM archive") < 2000
    (row,) = await items(stack.http, f"/v1/ai-log?task={scopes[-1]}")
    assert ([m["content"] for m in row["request"]["messages"]], row["content"]) == (history, "Hi.")

    with Client(str(stack.http.base_url), TOKEN) as client:
        await asyncio.to_thread(client.delete_task, scopes[-1])
        assert await database.fetchval("SELECT count(*) FROM parts") == 5
        await asyncio.to_thread(client.delete_task, scopes[0])
        assert await database.fetchval("SELECT count(*) FROM parts") == 5
    assert (len(await items(stack.http, "/v1/ai-log")), await calls_counted(stack)) == (4, 6)


async def test_calls_leave_the_log_and_expire_while_tasks_and_totals_stay(stack, database):
    stack.use(model := ScriptedModel().when("Wait", Reply("Late.", gate=(gate := Gate()))))
    model.when(
        "", {"kind": "simple_query", "complexity": "simple", "language": "x"}, schema="triage"
    )
    model.when("", "Hi.")
    stack.configure(archive_retention={"calls": "0.1s"})
    await stack.run()
    await stack.start("ailog")
    task = (await stack.task())[0].subject
    early, slow = await chat(stack, noise(1, 1000)), stack.chat("scripted", "Wait")
    await until(lambda: gate.held)
    late = await chat(stack, noise(2, 1000))
    for scope in (early, late):
        await left_the_log(stack, scope)
    gate.open()
    assert said(await slow) == "Late."
    await left_the_log(stack, (await slow).headers["x-shunter-call"])

    await until(lambda: database.fetchval("SELECT count(*) = 1 FROM archive"))
    assert {row["task"] for row in await items(stack.http, "/v1/ai-log")} == {task}
    assert {envelope.subject for envelope in await stack.history()} == {task}
    assert await calls_counted(stack) == 5


@pytest.mark.parametrize("by", ["key", "client"])
async def test_a_call_can_be_logged_without_its_text(stack, database, by):
    await serve(stack, model := ScriptedModel().when("", "A private reply."))
    key = await ok(stack.http.post("/v1/keys", json={"name": "k", "log_call_text": by != "key"}))
    if by == "client":
        await ok(stack.http.patch("/v1/settings?client=default", json={"log_call_text": False}))
    headers = {"Authorization": f"Bearer {key['token']}"}
    (row,) = await stack.rows(await chat(stack, "A private prompt.", headers=headers), 1)

    assert model.prompts[0].last == "A private prompt."
    assert (row["status"], row["caller"], row["content"]) == ("success", "k", "")
    assert row["prompt_tokens"] > 0
    stored = [entry.payload async for entry in stack.log.read(subjects.events())]
    assert b"private" not in b"".join(stored) + str(row).encode()


async def test_text_gathers_while_nobody_follows_and_is_all_there_for_who_comes(stack):
    words = [f"word{n} " for n in range(60)]
    await stack.run(simple(Reply(words, delay=0.02)))
    unfollowed, deltas = (await stack.task())[0].subject, []
    id = await stack.submit()
    await stack.seen(LlmStarted, id, count=2)
    async with sse(stack.http, f"/v1/tasks/{id}/events") as frames:
        deltas = [e["data"] async for _, type, e in frames if type == "llm.delta"]

    answer = [delta["text"] for delta in deltas if delta["channel"] == "answer"]
    assert "".join(answer) == "".join(words)
    written = await stack.log.count(subjects.events(scope=unfollowed, type="llm.delta"))
    assert written < len(answer)
