"""Model calls to servers on loopback."""

import asyncio
import json
from contextlib import ExitStack
from decimal import Decimal

import psutil
import pytest

from shunter.base.errors import SetupError
from shunter.config.root import Config
from shunter.llm.catalog import models
from shunter.llm.money.prices import FREE, Price
from shunter.local.discovery import PAID_MODELS
from shunter.testing import REFERENCE_TASK, Gate, Reply, ScriptedModel, ToolUse, call, error, triage
from shunter.testing import reference_model as reference
from shunter.testing.server import serve
from shunter_schemas import (
    LlmCompleted,
    LlmDelta,
    LlmFailed,
    LlmRetrying,
    LlmStarted,
    TaskClosed,
    ToolCompleted,
    ToolRequested,
)
from tests.support.scripts import direct, planned, simple
from tests.support.waiting import until

KEY = "sk-test-0123456789abcdef"


@pytest.fixture
def over_http(stack, monkeypatch):
    """Runs the workers against a server that gives this stream of chunks."""
    stack.tune(first_model_retry=0.01)
    monkeypatch.setenv("TEST_KEY", KEY)
    with ExitStack() as servers:

        async def over_http(model, **options):
            stack.model_url = servers.enter_context(serve(getattr(model, "stream", model), 0))
            remote = {
                "id": "openai/scripted",
                "api_base": stack.model_url,
                "api_key_env": "TEST_KEY",
            }
            stack.configure(models={"remote": remote | options})
            return await stack.run()

        yield over_http


async def test_the_reference_task_takes_exactly_12_streamed_requests(over_http, with_ailog):
    stack = await over_http(model := reference(), usd_per_million_input=0, usd_per_million_output=0)
    history = await stack.task(REFERENCE_TASK, project="app")
    rows = await stack.rows(history[0].subject, 12)

    assert history.closing.answer == "The survey is complete."
    assert [prompt.request["stream"] for prompt in model.prompts] == [True] * 12
    assert {(r["status"], r["model_version"], r["cost_usd"]) for r in rows} == {
        ("success", "scripted-1", 0)
    }
    assert rows[0]["prompt_tokens"] == len(model.prompts[0].text) // 4 + 1


async def test_always_503_gives_three_requests_and_three_rows(over_http, with_ailog):
    stack = await over_http(model := ScriptedModel().when("", error(503, "Busy."), schema="triage"))
    history = await stack.task()
    rows = await stack.rows(history[0].subject, 3)

    assert len(model.prompts) == 3
    assert [(row["attempt"], row["status"]) for row in rows] == [(n, "error") for n in (1, 2, 3)]
    assert [retry.wait for retry in history.of(LlmRetrying)] == [0.01, 0.02]
    assert (history.closing.failure.kind, history.closing.failure.code) == (
        "request_failed",
        "http_503",
    )


async def test_429_waits_for_retry_after(over_http):
    stack = await over_http(simple(error(429, retry_after=1), "Hi."))
    history = await stack.task()
    (lane,) = {event.lane for event in history if isinstance(event.data, LlmRetrying)}
    _, retrying, again, _ = (event for event in history if event.lane == lane)
    assert (retrying.data.failure.kind, retrying.data.wait) == ("rate_limited", 1)
    assert (again.time - retrying.time).total_seconds() >= 1
    assert history.closing.answer == "Hi."


@pytest.mark.parametrize(
    ("reply", "kind", "code", "requests"),
    [
        (error(400), "request_failed", "http_400", 1),
        (error(401), "request_failed", "http_401", 1),
        (error(429, retry_after=0), "rate_limited", "http_429", 3),
        (error(400, "content_policy_violation"), "safety_blocked", "prompt", 1),
        (Reply("Well", finish_reason="content_filter"), "safety_blocked", "reply", 1),
        (Reply(""), "unparsable", "empty", 3),
        (Reply("", finish_reason=None), "request_failed", "no_candidate", 3),
        (Reply("Half a", finish_reason=None), "request_failed", "incomplete", 3),
        (Reply("Half a", finish_reason="error"), "request_failed", "incomplete", 3),
        (Reply(tool_calls=[ToolUse("list_files", '{"path": ')]), "unparsable", "malformed_call", 3),
        (Reply("Hm", gate=Gate()), "request_failed", "stalled", 3),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.slow
async def test_each_way_to_fail_is_distinct_and_never_an_empty_success(
    over_http, reply, kind, code, requests
):
    stack = await over_http(model := simple(reply), timeout=1 if code == "stalled" else 30)
    failure = (await stack.task()).closing.failure
    assert (failure.kind, failure.code) == (kind, code)
    assert sum(prompt.schema is None for prompt in model.prompts) == requests


async def test_a_server_that_is_down_is_named(over_http, stack):
    with ScriptedModel().serve() as closed_by_now:
        pass
    await over_http(simple("Never."), api_base=closed_by_now)
    failure = (await stack.task()).closing.failure
    assert failure.kind == "request_failed"
    assert 'Model "remote" gave no usable reply after 3 attempts' in failure.message
    assert f"The server at {closed_by_now} can't be reached" in failure.message


async def test_a_structured_reply_gets_at_most_two_repair_turns(over_http):
    bad = ["Sure! It is simple.", {"kind": "easy", "complexity": "simple", "language": "English"}]
    model = ScriptedModel().when("hopeless", *bad, schema="triage")
    model.when("", *bad, f"```json\n{triage('simple_query').text}\n```", schema="triage")
    stack = await over_http(model.when("", "Hi."))

    assert (await stack.task("fine")).closing.answer == "Hi."
    assert "not valid JSON" in model.prompts[1].last
    assert model.prompts[1].messages[-2] == {"role": "assistant", "content": bad[0]}
    assert "$.kind: 'easy' is not one of" in model.prompts[2].last

    history = await stack.task("hopeless")
    assert (history.closing.failure.kind, len(history.of(LlmStarted))) == ("unparsable", 3)


async def test_a_streamed_tool_call_that_ends_with_stop_runs(over_http):
    stopped = Reply(tool_calls=[ToolUse("read_file", {"path": "notes.txt"})], finish_reason="stop")
    stack = await over_http(direct().when("", stopped, "Done."))
    assert "4711" in (await stack.task(project="app")).one(ToolCompleted).result


async def test_parallel_tool_calls_that_all_carry_index_0_stay_separate(over_http):
    uses = [
        ToolUse("read_file", {"path": "notes.txt"}),
        ToolUse("read_file", {"path": "README.md"}),
    ]
    model = planned(a=[]).when("", Reply(tool_calls=uses), "Done.")

    async def all_index_0(request):
        async for chunk in model.stream(request):
            yield json.loads(json.dumps(chunk).replace('"index": 1', '"index": 0'))

    history = await (await over_http(all_index_0)).task(project="app")
    assert [asked.arguments for asked in history.of(ToolRequested)] == [u.arguments for u in uses]


@pytest.mark.parametrize("arguments", ['{"path": "not', '{"path": "notes.txt"}'])
async def test_no_call_runs_from_output_that_was_cut(over_http, arguments):
    cut = Reply(tool_calls=[ToolUse("read_file", arguments)], finish_reason="length")
    history = await (await over_http(direct().when("", cut))).task(project="app")
    assert history.closing.failure.code == "cut_off"
    assert history.of(LlmFailed)[0].response.finish_reason == "length"
    assert history.of(ToolRequested) == []


async def test_reasoning_split_across_chunks_stays_apart_from_the_answer_and_from_json(over_http):
    thinking = ["<th", "ink>Let me {", "see}.</", "thi", "nk>\n\n"]
    model = ScriptedModel().when(
        "", Reply([*thinking, triage("simple_query").text]), schema="triage"
    )
    stack = await over_http(model.when("", Reply([*thinking, "It ", "excludes."])))
    history = await stack.task()

    assert history.closing.answer == "It excludes."
    assert [done.response.reasoning for done in history.of(LlmCompleted)] == ["Let me {see}."] * 2
    deltas = (await stack.history(history[0].subject, deltas=True)).of(LlmDelta)
    assert "".join(d.text for d in deltas if d.channel == "answer") == "It excludes."
    assert "".join(d.text for d in deltas if d.channel == "reasoning") == "Let me {see}." * 2


async def test_an_emoji_split_across_chunks_survives(over_http):
    stack = await over_http(simple(Reply(["a\0 \ud83d", "\udc1d and \ud83d", "!"])))
    assert (await stack.task()).closing.answer == "a\0 🐝 and �!"


async def test_a_server_that_refuses_tools_gets_a_schema_from_then_on(over_http):
    read = {"tool": "read_file", "arguments": {"path": "notes.txt"}}
    model = direct().when(lambda p: "tools" in p.request, error(400, "x does not support tools"))
    answer = {"tool": "final_answer", "arguments": {"text": "It is 4711."}}
    model.when("4711", answer, schema="tool").when("", read, schema="tool")
    stack = await over_http(model)
    for retries in (1, 0):
        history = await stack.task(project="app")
        assert (history.closing.answer, len(history.of(LlmRetrying))) == ("It is 4711.", retries)


async def test_a_tool_call_inside_the_final_answer_is_sent_back(over_http):
    read = {"tool": "read_file", "arguments": {"path": "notes.txt"}}
    model = direct().when(lambda p: "tools" in p.request, error(400, "x does not support tools"))
    texts = (json.dumps(read), '{"tool": "hammer", "arguments": {}}')
    answers = ({"tool": "final_answer", "arguments": {"text": text}} for text in texts)
    stack = await over_http(model.when("", read, *answers, schema="tool"))
    history = await stack.task(project="app")
    assert history.closing.answer == texts[1]
    assert history.of(LlmRetrying)[-1].failure.code == "call_as_answer"


async def test_no_key_reaches_a_row_or_an_event(over_http, with_ailog, project, stack):
    (project / "keys.txt").write_text(f"TEST_KEY={KEY}\n")
    model = direct().when(
        "", call("read_file", path="keys.txt"), error(401, f"Incorrect key: {KEY}")
    )
    await over_http(model)
    history = await stack.task(project="app")
    rows = await stack.rows(history[0].subject, 4)

    assert "Incorrect key: [redacted]" in history.closing.failure.message
    assert history.one(ToolCompleted).result == "TEST_KEY=[redacted]\n"
    assert KEY not in repr(await stack.history(deltas=True)) + repr(rows)


async def test_an_unknown_price_is_not_zero(over_http):
    stack = await over_http(simple("Hi."))
    history = await stack.task()
    assert [done.cost_usd for done in history.of(LlmCompleted)] == [None, None]
    assert (await stack.http.get(f"/v1/tasks/{history[0].subject}")).json()["cost_usd"] is None


def load(**table):
    return models.load(Config(models={"m": table}), "m")


@pytest.mark.slow
def test_a_listed_price_is_used_unless_the_config_has_one():
    listed = {"id": "anthropic/claude-sonnet-4-5"}
    assert load(**listed).price == Price(Decimal(3), Decimal(15))
    assert load(**listed, usd_per_million_input=0, usd_per_million_output=0).price == FREE


@pytest.mark.slow
def test_every_paid_model_that_local_mode_offers_has_a_price():
    assert all(load(id=id).paid for id in PAID_MODELS.values())


@pytest.mark.slow
def test_a_listed_price_rises_with_a_long_prompt():
    price = load(id="gemini/gemini-2.5-pro").price
    assert price.of(400_000, 0) == 8 * price.of(100_000, 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("id", "words"), [("qwen", "names no provider"), ("python/nowhere:model", "can't import")]
)
def test_a_model_id_that_leads_nowhere_stops_the_start(id, words):
    with pytest.raises(SetupError, match=words):
        load(id=id)


@pytest.mark.timeout(900)
@pytest.mark.slow
async def test_cancelled_streams_leave_no_socket_or_task_behind(over_http):
    """Each round has 40 streams for answers, of which half are cancelled mid-stream."""
    held = Gate()
    stack = await over_http(simple(lambda p: Reply("Hi.", gate=held if p.last == "hold" else None)))
    port = int(stack.model_url.rsplit(":", 1)[1].removesuffix("/v1"))
    tasks = []
    for done in range(1, 26):
        ids = await asyncio.gather(*(stack.submit(text) for text in ["hold", "go"] * 20))
        await until(lambda: held.held == 20)
        await asyncio.gather(*(stack.http.post(f"/v1/tasks/{id}/cancel") for id in ids[::2]))
        await stack.seen(TaskClosed, count=40 * done)
        await until(lambda: held.held == 0)  # The server saw each of them hang up.
        tasks.append(len(asyncio.all_tasks()))

    connections = psutil.Process().net_connections()
    assert sum(bool(c.raddr) and c.raddr.port == port for c in connections) <= 40
    await until(lambda: len(asyncio.all_tasks()) <= tasks[0] + 10)
