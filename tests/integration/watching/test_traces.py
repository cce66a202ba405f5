"""Traces, as a collector receives them from the ailog worker."""

import json
import re
from collections import Counter
from pathlib import Path

import pytest
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes

from shunter.ailog.tracing import ENDINGS
from shunter.bus import subjects
from shunter.testing import ScriptedModel, call, error
from shunter.testing.reference import REFERENCE_TASK, reference_model
from shunter_schemas import LlmCompleted, LlmStarted
from tests.support.coding import ASK_THE_MODEL, FIX, for_agents
from tests.support.scripts import doing, simple
from tests.support.servers import new_folder
from tests.support.waiting import until
from tests.support.watching import Collector

TRACE, CALLER = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
FROM_A_CALLER = {"traceparent": f"00-{TRACE}-{CALLER}-01"}
ERROR = 2
# OpenTelemetry's own list, less the names that it has replaced or removed.
CONVENTIONS = set(
    re.findall(
        r'Final = "(gen_ai\.\S+)"\s+"""\s+(?!\s|Deprecated: Re)',
        Path(gen_ai_attributes.__file__).read_text(),
    )
)


@pytest.fixture
async def collector(stack, postgres_url, tmp_path, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    stack.tune(trace_rest=0)
    collector = await Collector(new_folder(tmp_path / "collector")).start()
    stack.configure(postgres_url=postgres_url, otlp_endpoint=collector.url)
    yield collector
    await collector.stop()


def paths(spans):
    """How often each chain of names leads from the root to a span."""
    by_id = {span.span_id: span for span in spans}
    assert len(by_id) == len(spans)

    def path(span):
        parent = by_id.get(span.parent_span_id)
        return f"{path(parent)} > {span.name}" if parent else span.name

    named = {name for span in spans for name in span.attributes if name.startswith("gen_ai.")}
    assert named <= CONVENTIONS
    return Counter(map(path, spans))


def named(spans, name):
    return sorted((s for s in spans if s.name == name), key=lambda s: s.start_time_unix_nano)


async def traces_queue(stack):
    found = await stack.log.js.consumers_info(subjects.LOG)
    return next((consumer for consumer in found if consumer.name == ENDINGS.name), None)


@pytest.mark.slow
async def test_a_task_is_one_trace_across_workers_under_its_callers_span(stack, collector):
    await stack.start("ailog")
    await stack.run(reference_model())
    body = {"text": REFERENCE_TASK, "project": "app"}
    id = (await stack.http.post("/v1/tasks", json=body, headers=FROM_A_CALLER)).json()["id"]
    history, spans = await stack.finished(id), await collector.trace_of(id)

    assert {span.trace_id.hex() for span in spans} == {TRACE}
    [root] = named(spans, task := "invoke_workflow complex_task")
    assert root.parent_span_id.hex() == CALLER
    assert root.start_time_unix_nano // 1000 == round(history[0].time.timestamp() * 1e6)
    found, goal = paths(spans), f"{task} > invoke_agent general"
    assert all(path.startswith(task) for path in found)
    assert found[f"{goal} > tool list_files > execute_tool list_files"] == 3
    assert found[f"{goal} > context"] == 3
    services = {span.resource["service.name"] for span in spans}
    assert services == {f"shunter-{name}" for name in ("triage", "planner", "executor", "llm")}

    calls = [span for span in spans if span.attributes.get("gen_ai.operation.name") == "chat"]
    assert len(calls) == 12
    assert found[f"{task} > triage > call triage > {calls[0].name}"] == 1
    assert {span.resource["service.instance.id"] for span in calls} == {
        started.worker for started in history.of(LlmStarted)
    }
    used = [done.response.usage for done in history.of(LlmCompleted)]
    assert sorted(
        (s.attributes["gen_ai.usage.input_tokens"], s.attributes["gen_ai.usage.output_tokens"])
        for s in calls
    ) == sorted((usage.prompt_tokens, usage.completion_tokens) for usage in used)
    for words in (b"Survey this project", b"notes.txt", b"Goal a", b"The survey is complete"):
        assert words not in b"".join(collector.bodies)

    # A fork from the end has a trace of its own, in which nothing is attempted.
    reply = await stack.http.post(f"/v1/tasks/{id}/fork", json={"at": await stack.log.end()})
    forked = await collector.trace_of(reply.raise_for_status().json()["id"])
    assert forked[0].trace_id != root.trace_id
    assert paths(forked)[f"{goal} > tool list_files"] == 3
    assert not any("service.instance.id" in span.resource for span in forked)


@pytest.mark.slow
async def test_prompts_replies_and_causes_are_sent_on_request(stack, collector):
    stack.configure(trace_content=True)
    await stack.start("ailog")
    await stack.run(doing(call("ask_user", question="Which?"), call("read_file", path="no.txt")))
    id = await stack.submit("Read the 🐝 file", project="app")
    await stack.answer((await stack.pending())[0], answer="That one")
    await stack.finished(id)
    await until(lambda: collector.spans)
    await until(lambda: drained(stack))
    spans = collector.spans

    task = "invoke_workflow complex_task"
    assert paths(spans)[f"{task} > invoke_agent general > approval question"] == 1
    [root], [tool] = named(spans, task), named(spans, "execute_tool read_file")
    assert not root.parent_span_id
    assert json.loads(root.attributes["gen_ai.input.messages"]) == [
        {"role": "user", "parts": [{"type": "text", "content": "Read the 🐝 file"}]}
    ]
    assert "no.txt" in root.attributes["gen_ai.output.messages"]
    assert json.loads(tool.attributes["gen_ai.tool.call.arguments"]) == {"path": "no.txt"}
    assert (tool.status.code, "no.txt" in tool.status.message) == (ERROR, True)
    parts = {
        part["type"]
        for span in spans
        for message in json.loads(span.attributes.get("gen_ai.input.messages", "[]"))
        for part in message["parts"]
    }
    assert parts == {"text", "tool_call", "tool_call_response"}


async def drained(stack):
    queue = await traces_queue(stack)
    return not (queue.num_pending or queue.num_ack_pending)


@pytest.mark.slow
async def test_a_call_through_a_model_endpoint_has_a_span_for_each_attempt(stack, collector):
    stack.use(ScriptedModel().when("", error(400, "Private words pass the context length"), "Hi."))
    await stack.start("ailog")
    models = dict.fromkeys("ab", stack.config.models["scripted"])
    await stack.serve_models(models=models, tiers={"local_fast": "a", "local_large": "b"})
    body = {"model": "auto", "messages": [{"role": "user", "content": "Hi"}]}
    for flags in ("01", "00"):
        headers = {"traceparent": f"00-{TRACE}-{CALLER}-{flags}"}
        await stack.http.post("/v1/chat/completions", json=body, headers=headers)
    await until(lambda: collector.spans)
    await until(lambda: drained(stack))

    # The second call's caller had not sampled it.
    whole, failed, good = sorted(collector.spans, key=lambda span: span.start_time_unix_nano)
    assert (whole.name, whole.parent_span_id.hex()) == ("call chat", CALLER)
    assert failed.parent_span_id == good.parent_span_id == whole.span_id
    assert (failed.status.code, failed.attributes["error.type"]) == (ERROR, "request_failed")
    assert (good.status.code, good.attributes["gen_ai.response.finish_reasons"]) == (0, ["stop"])
    assert b"Private words" not in b"".join(collector.bodies)


@pytest.mark.slow
async def test_a_coding_agents_calls_are_under_its_job(stack, collector, coding, script):
    await stack.start("ailog")
    await coding({"one": script(f"{ASK_THE_MODEL}; {FIX}")}, for_agents("Do so."))
    id = await stack.submit(project="app")
    found = paths(await collector.trace_of(id))
    job = "invoke_workflow complex_task > invoke_agent general > coding job"
    assert (found[f"{job} > invoke_agent one"], found[f"{job} > call chat"]) == (1, 1)
    assert len(collector.bodies) == 1


@pytest.mark.slow
async def test_no_task_waits_for_the_collector_and_no_trace_is_lost(stack, collector):
    await stack.run(simple("Hi."))
    await stack.task()  # Before tracing began.
    collector.status = 500
    await stack.start("ailog")
    first, second = [(await stack.task(conversation="c"))[0].subject for _ in range(2)]
    await until(
        lambda: {s.attributes["shunter.task"] for s in collector.refused} == {first, second}
    )
    assert stack.services["ailog"][0].ready

    await stack.stop("ailog")
    await stack.log.js.purge_stream(subjects.LOG, subject=subjects.events("default", second))
    collector.status = 200
    await stack.start("ailog")
    spans = await collector.trace_of(first)
    assert {span.span_id for span in spans} == {
        span.span_id for span in collector.refused if span.attributes["shunter.task"] == first
    }
    await until(lambda: drained(stack))
    assert collector.spans == spans
    task = "invoke_workflow simple_query"
    assert {f"{task} > wait for turn", f"{task} > triage"} <= set(paths(spans))
    assert named(spans, task)[0].attributes["gen_ai.conversation.id"] == "c"

    # What a collector never takes is given up in the end.
    await stack.stop("ailog")
    stack.tune(trace_expiry=0)
    await stack.start("ailog")
    collector.status, collector.refused = 400, []
    await stack.task()
    await until(lambda: collector.refused)
    await until(lambda: drained(stack))

    await stack.stop("ailog")
    stack.configure(otlp_endpoint=None)
    await stack.start("ailog")
    assert await traces_queue(stack) is None
