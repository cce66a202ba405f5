"""A free outside call goes straight to a worker, and its record is written behind it."""

import asyncio
import re
from collections import Counter

import pytest
from nats.aio.client import Client
from starlette.responses import JSONResponse

from shunter.bus.log import Log
from shunter.llm.inbound.link import CallerLink
from shunter.testing import Gate, Reply, ScriptedModel
from shunter_schemas import LlmCompleted, LlmFailed, LlmQueued, LlmRequested, LlmRouted, LlmStarted
from tests.support.access import key
from tests.support.stack import said
from tests.support.waiting import until
from tests.support.wires import Compatible


@pytest.fixture
def gate():
    return Gate()


@pytest.fixture
async def model(stack, gate):
    model = ScriptedModel().when("hold", Reply("Held.", gate=gate)).when("", "Hello there.")
    stack.use(model, slots=1)
    await stack.serve_models()
    await stack.chat("scripted")
    await stack.history()
    return model


@pytest.fixture
def never_slow(monkeypatch):
    monkeypatch.setattr("shunter.llm.inbound.direct_call.QUICK_SECONDS", 600)


async def test_a_quick_call_costs_two_appends_and_no_read(never_slow, stack, model, monkeypatch):
    async def counting(nc, subject, *arguments, **options):
        sent[".".join(subject.split(".")[:2] if subject[0] == "s" else subject.split(".")[:4])] += 1
        await publish(nc, subject, *arguments, **options)

    monkeypatch.setattr("shunter.bus.bucket_cache.REQUEST_TIMEOUT", 0)
    headers, sent, publish = await key(stack.http, "acme"), Counter(), Client.publish
    await stack.chat("scripted", headers=headers)
    await stack.history()
    monkeypatch.setattr(Client, "publish", counting)

    for _ in range(20):
        await stack.chat("scripted", headers=headers)
    await until(stack._has_every_record)

    assert [sent[each] for each in ("shunter.calls", "shunter.log")] == [20, 40]
    assert sent["shunter.callers"] < 2 * 20  # The whole reply goes with the ending.
    assert sent["$JS.API.DIRECT.GET"] + sent["$JS.API.STREAM.MSG"] < 20  # Without a cache, 80.


async def test_calls_go_on_while_the_log_takes_no_write_and_a_clean_stop_loses_no_record(
    stack, model, monkeypatch
):
    async def stalled(*arguments):
        await unstalled.wait()
        return await append(*arguments)

    append, unstalled = Log._append, asyncio.Event()
    monkeypatch.setattr(Log, "_append", stalled)
    assert [said(await stack.chat("scripted")) for _ in range(5)] == ["Hello there."] * 5

    stopping = asyncio.create_task(stack.stop("llm"))
    await until(lambda: stack._direct_calls[0]._is_stopping)
    unstalled.set()
    await stopping

    assert len((await stack.history()).of(LlmCompleted)) == 6


async def test_a_stopping_worker_hands_a_waiting_call_to_the_next(stack, model, gate):
    stack.configure(stop_write_seconds=60)
    await stack.stop("llm")
    await stack.start("llm")
    running = stack.chat("scripted", "hold")
    await until(lambda: gate.held)
    waiting = stack.chat("scripted")
    await stack.seen(LlmQueued)

    stopping = asyncio.create_task(stack.stop("llm"))
    await until(lambda: stack._direct_calls[-1]._is_stopping)
    await stack.start("llm")
    gate.open()

    assert (said(await running), said(await waiting)) == ("Held.", "Hello there.")
    await stopping


@pytest.mark.parametrize("recorded", [False, True])
async def test_a_call_whose_worker_dies_is_made_by_another(stack, gate, monkeypatch, recorded):
    if not recorded:
        monkeypatch.setattr("shunter.llm.inbound.direct_call.QUICK_SECONDS", 600)
    stack.use(ScriptedModel().when("", Reply("Lost.", gate=gate), "Again."))
    await stack.serve_models(takeover_seconds=1)
    call = stack.chat("scripted")
    await until(lambda: gate.held)
    if recorded:
        await stack.seen(LlmStarted)

    for task in stack._direct_calls[0]._tasks:  # As a crash would, it ends with no word.
        task.cancel()

    assert said(await call) == "Again."
    assert (await stack.history()).one(LlmCompleted).attempt == 1 + recorded


async def test_pieces_that_are_lost_on_the_way_are_sent_again(stack, monkeypatch):
    async def losing(link, piece):
        if piece.number in (1, 2):
            link._unconfirmed.append(piece)
        else:
            await publish(link, piece)

    publish = CallerLink._publish
    monkeypatch.setattr(CallerLink, "_publish", losing)
    stack.use(ScriptedModel().when("", Reply([f"w{n} " for n in range(6)], delay=0.01)))
    await stack.serve_models()

    reply = await stack.chat("scripted", stream=True)

    assert re.findall(r"w\d", reply.text) == [f"w{n}" for n in range(6)]


async def test_a_call_that_reaches_another_replica_is_passed_to_the_gpus_leader(stack, model):
    await stack.start("llm")
    assert {said(await stack.chat("scripted")) for _ in range(20)} == {"Hello there."}
    assert (await stack.history()).of(LlmRouted) == []


async def test_a_caller_who_hangs_up_leaves_one_cancelled_call(stack, model, gate):
    running = stack.chat("scripted", "hold")
    await until(lambda: gate.held)
    waiting = stack.chat("scripted")
    await stack.seen(LlmQueued)

    waiting.cancel()
    await stack.seen(LlmFailed)
    running.cancel()
    await stack.seen(LlmFailed, count=2)

    failures = (await stack.history()).of(LlmFailed)
    assert [(each.failure.kind, each.attempt) for each in failures] == [
        ("cancelled", 0),
        ("cancelled", 1),
    ]


async def test_a_start_whose_outcome_was_never_written_is_closed(
    never_slow, stack, model, postgres_url, monkeypatch
):
    async def dying(log, lane, envelope, *arguments):
        if envelope.type == LlmCompleted.type:
            raise RuntimeError("killed")
        return await append(log, lane, envelope, *arguments)

    append = Log._append
    monkeypatch.setattr(Log, "_append", dying)
    scope = (await stack.chat("scripted")).headers["x-shunter-call"]
    stack.tune(retention_sweep=0.1, brief_retention=0.2)
    stack.configure(postgres_url=postgres_url)
    await stack.start("ailog")

    (row,) = await stack.rows(scope, 1)
    assert (row["error_kind"], row["user_prompt"]) == ("interrupted", "Hi")


class Embedder(Compatible):
    """A text's vector is its length. It holds its first request back, and refuses "bad"."""

    gate = None

    async def _handle(self, request):
        self.requests.append(texts := (await request.json())["input"])
        texts = [texts] if isinstance(texts, str) else texts
        await self.gate.wait()
        if "bad" in texts:
            return JSONResponse({"error": {"message": "It is bad."}}, 400)
        data = [{"index": n, "embedding": [len(text)]} for n, text in enumerate(texts)]
        return JSONResponse({"data": data[::-1], "usage": {"prompt_tokens": len("".join(texts))}})


@pytest.mark.parametrize("last", ["dddd", "bad"])
async def test_embedding_calls_that_wait_together_are_sent_as_one(stack, serve, last):
    def embed(texts):
        body = {"model": "m", "input": texts}
        return asyncio.create_task(stack.http.post("/v1/embeddings", json=body))

    wire = await serve(Embedder, slots=1)
    wire.gate, calls = asyncio.Event(), []
    for count, texts in enumerate(["first", "a", ["bb", "ccc"], last], start=1):
        calls.append(embed(texts))
        await stack.seen(LlmRequested, count=count)
    wire.gate.set()
    _, one, two, third = await asyncio.gather(*calls)

    assert wire.requests[1] == ["a", "bb", "ccc", last]
    assert sorted((d["index"], *d["embedding"]) for d in two.json()["data"]) == [(0, 2), (1, 3)]
    assert [each.json()["usage"]["prompt_tokens"] for each in (one, two)] == [1, 5]
    assert (third.status_code, len(wire.requests)) == ((400, 5) if last == "bad" else (200, 2))
