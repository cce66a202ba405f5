"""/metrics, and the dashboard and the rules that read it.

All replicas of a test share one process, so its counters are already the sum over them.
"""

import asyncio
import json
import re
from decimal import Decimal

import httpx
import pytest
import yaml
from prometheus_client import generate_latest

from shunter.base.paths import cache_dir
from shunter.bus import subjects
from shunter.bus.log import Conflict, new_envelope
from shunter.bus.subjects import LaneId
from shunter.engine.dead_letters import DeadLetters
from shunter.engine.handler import Delivery
from shunter.hosting import metrics
from shunter.hosting.metrics import CountedLog
from shunter.local import programs
from shunter.local.supervisor import Child, Program, answers
from shunter_schemas import PLAN, CodingFailed, Failure, LlmCompleted, Response, Usage
from tests.support.ollama import GB
from tests.support.scripts import simple
from tests.support.servers import new_folder
from tests.support.stack import PRICED, said
from tests.support.system import ROOT
from tests.support.waiting import until
from tests.support.watching import Scrape

MONITORING = ROOT / "deploy" / "monitoring"
RULES = yaml.safe_load((MONITORING / "alerts.yml").read_text())["groups"][0]["rules"]
PANELS = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
QUERIES = [target["expr"] for panel in PANELS for target in panel.get("targets", ())]


@pytest.fixture(autouse=True)
def fresh(stack):
    stack.tune(status_refresh=0)


def counted():
    return Scrape(generate_latest().decode())


async def scrape(stack):
    response = await stack.http.get("/metrics", headers={"Authorization": ""})
    return Scrape(response.raise_for_status().text)


async def test_only_an_append_that_wins_is_counted_and_no_recorded_result(log, config):
    log, before = CountedLog(log.nc, config, "llm"), counted()
    usage = Usage(prompt_tokens=7, completion_tokens=-1, total_tokens=6)
    spent = {"reply_to": PLAN, "attempt": 1, "cost_usd": Decimal("0.5")}
    done = LlmCompleted(**spent, model="m", text="", response=Response(usage=usage))
    envelope = new_envelope(done, LaneId("acme", "t", "call-1"), 1, "llm", None)
    await log.append(envelope, after=0)
    with pytest.raises(Conflict):
        await log.append(envelope, after=0)
    metrics.count(done.model_copy(update={"attempt": 0}))
    metrics.count(CodingFailed(**spent, agent="j", failure=Failure(kind="cancelled", message="")))

    poison = Delivery(1, subjects.submit("acme"), b"poison", None, 3, envelope.time)
    for _ in range(2):
        await DeadLetters(log, "inbox", vital=False).record(poison, RuntimeError())
    assert await log.count(subjects.events("acme", "_inbox")) == 1

    after = counted()
    for metric, labels, rise in [
        ("shunter_tokens_total", {"model": "m"}, 7),
        ("shunter_cost_usd_total", {"kind": "model", "name": "m"}, 0.5),
        ("shunter_cost_usd_total", {"kind": "agent", "name": "j"}, 0.5),
        ("shunter_coding_attempts_total", {"agent": "j", "outcome": "cancelled"}, 1),
        ("shunter_dead_letters_total", {"queue": "inbox"}, 1),
    ]:
        assert after.sum(metric, **labels) - before.sum(metric, **labels) == pytest.approx(rise)


@pytest.mark.slow
async def test_two_replicas_count_what_the_log_holds_and_name_no_task(stack, paid, nats_server):
    before = counted()
    await paid(simple("Hi."))
    await stack.start("llm", "planner")
    ids = [await stack.submit("Private words", task_id=f"private-{n}") for n in range(4)]
    calls = [call for id in ids for call in (await stack.finished(id)).of(LlmCompleted)]

    async def risen(metric, **labels):
        return (await scrape(stack)).sum(metric, **labels) - before.sum(metric, **labels)

    async def all_closed():
        return await risen("shunter_tasks_total", event="completed") == 4

    await until(all_closed)
    used = [call.response.usage for call in calls]
    assert await risen("shunter_tokens_total", type="input") == sum(u.prompt_tokens for u in used)
    price = PRICED["usd_per_million_output"] / 1e6
    cost = pytest.approx(price * sum(usage.completion_tokens for usage in used))
    assert await risen("shunter_cost_usd_total", name="scripted") == cost
    assert await risen("shunter_queue_wait_seconds_count", queue="triage") >= 4
    now = await scrape(stack)
    assert now.sum("shunter_replicas", worker="planner") == 2
    new_lines = set(now.text.splitlines()) - set(before.text.splitlines())
    assert not re.search("private|default", "\n".join(new_lines), re.IGNORECASE)

    worker = httpx.ASGITransport(stack.services["planner"][0]._app)
    async with httpx.AsyncClient(transport=worker) as http:
        own = Scrape((await http.get("http://planner/metrics")).text)
    assert own.sum("process_resident_memory_bytes") > 0
    assert own.sum("shunter_tasks_total") > 0

    nats_server.kill()
    await until(lambda: not stack.http.app.state.overview.connected)
    now = await scrape(stack)
    assert (now.sum("shunter_bus_up"), "shunter_replicas" in now.text) == (0, False)
    assert now.sum("process_open_fds") > 0


@pytest.fixture
async def prometheus(tmp_path):
    """Starts a real server that scrapes these gateways. It refuses to start on a bad rule."""
    program = await asyncio.to_thread(programs.installed, cache_dir(), "prometheus=2", print)
    folder, children = new_folder(tmp_path / "prometheus"), []
    address = f"127.0.0.1:{folder.port('prometheus')}"

    async def start(*gateways):
        targets = [f"127.0.0.1:{gateway.base_url.port}" for gateway in gateways]
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(MONITORING / "alerts.yml")],
            "scrape_configs": [{"job_name": "shunter", "static_configs": [{"targets": targets}]}],
        }
        (file := folder.path / "prometheus.yml").write_text(yaml.safe_dump(config))
        argv = [program / "prometheus", f"--config.file={file}", f"--web.listen-address={address}"]
        argv.append(f"--storage.tsdb.path={folder.path / 'data'}")
        ready = Program("prometheus", argv, lambda: answers(f"http://{address}/-/ready"))
        children.append(child := Child(ready, folder.logs))
        assert await asyncio.to_thread(child.wait_until_ready, 60), child.last_words()
        return http

    async with httpx.AsyncClient(base_url=f"http://{address}/api/v1", trust_env=False) as http:
        yield start
    for child in children:
        child.process.kill()
        child.finish()


@pytest.mark.slow
async def test_prometheus_has_data_for_every_panel_and_rule(stack, ollama, prometheus):
    ollama.model.when("", "Hi.")
    stack.configure(
        gpus={"main": {"vram_gb": 24}},
        models={name: ollama.config(name) for name in "ab"},
        coding={"agents": {"aider": {"command": "aider"}}, "runner": "unsandboxed"},
    )
    await stack.run(without=["triage"])
    await stack.start("coding")
    server, before = await prometheus(stack.http, await stack.gateway()), counted()
    await stack.submit()
    for model in "ab":
        assert said(await stack.chat(model)) == "Hi."

    now = await scrape(stack)
    for direction, swaps in ("load", 2), ("unload", 1):
        name = "shunter_gpu_swaps_total"
        assert now.sum(name, direction=direction) - before.sum(name, direction=direction) == swaps
    assert now.sum("shunter_gpu_memory_bytes", model="a") == 0
    assert 14 * GB <= now.sum("shunter_gpu_memory_bytes", model="b") < 24 * GB
    assert now.sum("shunter_gpu_capacity_bytes") == 24 * GB
    named = re.findall(r"shunter_\w+", " ".join([*QUERIES, *(rule["expr"] for rule in RULES)]))
    assert set(named) <= {sample.name for sample in now.samples}

    async def result(query):
        query = re.sub(r"\$__(rate_interval|range)", "1m", query)
        reply = await server.get("/query", params={"query": query})
        return reply.raise_for_status().json()["data"]["result"]

    for query in QUERIES:
        await until(lambda query=query: result(query))

    async def alerts():
        rules = (await server.get("/rules")).json()["data"]["groups"][0]["rules"]
        raised = [alert for rule in rules for alert in rule["alerts"]]
        summaries = [alert["annotations"]["summary"] for alert in raised]
        # Two gateways report the message, and it counts once.
        expected = ["The triage worker has no replica, and a backlog of 1."]
        return {rule["health"] for rule in rules} == {"ok"} and summaries == expected

    await until(alerts)
    await stack.stop("llm")
    assert not (await scrape(stack)).sum("shunter_gpu_capacity_bytes")
