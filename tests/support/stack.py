"""Real workers on real servers, all in the test's own event loop."""

import asyncio
import importlib
import json
import socket
import sys
import uuid
from collections import defaultdict
from contextlib import asynccontextmanager

import httpx
import pytest
import uvicorn

from shunter.base.cancellation import stop
from shunter.bus import subjects
from shunter.bus.log import new_envelope
from shunter.config.root import Config
from shunter.gateway import worker as gateway
from shunter.gateway.app import create_app
from shunter.gateway.listeners import ListenerApp
from shunter.hosting.service import Service
from shunter.llm.inbound.direct_calls import DirectCalls
from shunter.protocols import APIS
from shunter.protocols.reading import read
from shunter_schemas import LlmCompleted, LlmDelta, LlmFailed, LlmRequested, Route, TaskClosed

from .history import History
from .loopback import halt
from .waiting import until

TOKEN = "a-token-for-tests-only"
TASK_WORKERS = ("triage", "planner", "executor", "approval", "llm")
# The worst case of a call is $0.30, and the reply "Hi." costs $0.003.
PRICED = {"usd_per_million_input": 0, "usd_per_million_output": 3000, "max_output_tokens": 100}


class Stack:
    def __init__(self, config, log, project, monkeypatch):
        self.log = log
        self.config = config
        self.services = defaultdict(list)
        self._tasks = defaultdict(list)
        self._monkeypatch = monkeypatch
        self._gateways = []
        self._direct_calls = []
        monkeypatch.setattr("shunter.llm.worker.DirectCalls", self._noting_direct_calls)
        self.configure(admin_token=TOKEN, projects={"app": {"path": project}})

    def configure(self, **changes):
        self.config = Config.model_validate(self.config.model_dump(exclude_unset=True) | changes)

    def tune(self, **timings):
        """For the workers that start from now on."""
        self.configure(tuning=self.config.tuning.model_dump(exclude_unset=True) | timings)

    def use(self, model, **options):
        """Run this scripted model inside the llm worker."""
        self._monkeypatch.setattr(sys.modules[__name__], "MODEL", model, raising=False)
        self.configure(models={"scripted": {"id": f"python/{__name__}:MODEL", **options}})

    async def run(self, model=None, *, without=()):
        """Start the workers that a task needs, and a gateway."""
        if model:
            self.use(model)
        await self.start(*(name for name in TASK_WORKERS if name not in without))
        self.http = await self.gateway()
        return self

    async def start(self, *names, wait=True):
        for name in names:
            service = Service(
                name, self.config, importlib.import_module(f"shunter.{name}.worker").wire
            )
            self.services[name].append(service)
            self._tasks[name].append(asyncio.create_task(service.run()))
        for name in names if wait else ():
            await until(lambda name=name: self._ready(name), limit=90)

    async def stop(self, name, only=None):
        which = slice(None) if only is None else slice(only, only + 1)
        tasks = self._tasks[name][which]
        del self.services[name][which], self._tasks[name][which]
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)

    async def gateway(self):
        """Start a gateway replica, and give a client of it."""
        app = create_app(TOKEN, self.config.cors_origins)
        listener = socket.create_server(("127.0.0.1", 0))
        server = uvicorn.Server(
            uvicorn.Config(app, lifespan="off", log_config=None, timeout_graceful_shutdown=1)
        )
        http = httpx.AsyncClient(
            base_url=f"http://127.0.0.1:{listener.getsockname()[1]}",
            headers={"Authorization": f"Bearer {TOKEN}"},
            timeout=60,
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=0),
            trust_env=False,
            verify=False,  # It speaks no TLS, and loading the certificates takes 20 ms.
        )
        http.app, http.server = app, server
        self.config = self.config.model_copy(update={"gateway_url": str(http.base_url)})
        self._tasks["gateway"].append(asyncio.create_task(gateway.run(app, self.config)))
        self._gateways.append((server, asyncio.create_task(server._serve([listener])), http))
        await until(lambda: app.state.link and app.state.link.feed.ready)
        return http

    async def listener(self, name):
        """Open a listener of the latest gateway, on a free port. Gives a client with no token."""
        port = socket.create_server(("127.0.0.1", 0))
        app = ListenerApp(self.http.app, self.config, name)
        server = uvicorn.Server(uvicorn.Config(app, lifespan="off", log_config=None))
        url = f"http://127.0.0.1:{port.getsockname()[1]}"
        http = httpx.AsyncClient(base_url=url, timeout=60, trust_env=False, verify=False)
        self._gateways.append((server, asyncio.create_task(server._serve([port])), http))
        return http

    async def submit(self, text="Do it", **fields):
        response = await self.http.post("/v1/tasks", json={"text": text, **fields})
        assert response.status_code == 202, response.text
        return response.json()["id"]

    async def serve_models(self, **config):
        """Start only what the model endpoints need."""
        self.configure(**config)
        await self.start("llm")
        self.http = await self.gateway()
        return self

    def chat(self, model, text="Hi", priority="foreground", headers=(), **fields):
        """A call to OpenAI's route, in the background. It gives the HTTP response."""
        body = {"model": model, "messages": [{"role": "user", "content": text}], **fields}
        headers = {"X-Shunter-Priority": priority, **dict(headers)}
        call = asyncio.create_task(
            self.http.post("/v1/chat/completions", json=body, headers=headers)
        )
        self._tasks["callers"].append(call)
        return call

    async def ask(self, model, text="Hi", **fields):
        """A call as a task makes it, written as OpenAI's body. Gives its events."""
        body = {"messages": [{"role": "user", "content": text}], **fields}
        request = LlmRequested(
            call="call",
            reply_to=Route(lane="asker", queue="nobody-listens"),
            action="ask",
            chat=read(APIS["chat/completions"].request, body).chat,
            model=model,
            unattended=True,
        )
        lane = subjects.LaneId("default", f"_ask-{uuid.uuid4().hex}", "asker")
        await self.log.append(new_envelope(request, lane, 1, "test", None), after=0)

        async def ended():
            history = await self.history(lane.scope)
            return history if history.of(LlmCompleted) or history.of(LlmFailed) else None

        return await until(ended, limit=60)

    async def gpu(self, name="main"):
        gpus = (await self.http.get("/v1/gpus")).json()["items"]
        return next(gpu for gpu in gpus if gpu["name"] == name)

    def queue(self, name="main"):
        """A GPU's queue itself, in the latest llm worker."""
        return self._direct_calls[-1]._services.owned[name]

    async def history(self, scope="*", deltas=False):
        await until(self._has_every_record)
        entries = self.log.read(subjects.events("*", scope))
        envelopes = [await self.log.envelope(entry) async for entry in entries]
        return History(e for e in envelopes if deltas or not isinstance(e.data, LlmDelta))

    async def seen(self, kind, scope="*", count=1, limit=60):
        """Wait for events of this kind."""
        filters = [kind] if hasattr(kind, "type") else kind.__subclasses__()

        async def enough():
            subjects_ = (subjects.events("*", scope, type=each.type) for each in filters)
            return sum([await self.log.count(subject) for subject in subjects_]) >= count

        await until(enough, limit)

    async def finished(self, id, limit=60):
        await self.seen(TaskClosed, id, limit=limit)
        history = await self.history(id)
        history.tuning = self.config.tuning
        history.assert_sound()
        return history

    async def task(self, text="Do it", **fields):
        return await self.finished(await self.submit(text, **fields))

    async def pending(self, count=1):
        """The requests that wait, once there are this many."""

        async def enough():
            items = (await self.http.get("/v1/approvals?state=pending")).json().get("items", [])
            return len(items) >= count and items

        return await until(enough, limit=60)

    def answer(self, approval, decision="approve", **fields):
        body = {"decision": decision, **fields}
        return self.http.post(f"/v1/approvals/{approval['id']}", json=body)

    async def turn(self, text, conversation="c", **fields):
        """A whole turn. Gives the task's view."""
        id = await self.submit(text, conversation=conversation, **fields)
        async with sse(self.http, f"/v1/tasks/{id}/events") as frames:
            async for _ in frames:
                pass
        return (await self.http.get(f"/v1/tasks/{id}")).json()

    async def set_up(self, conversation="c", **setup):
        response = await self.http.put(f"/v1/conversations/{conversation}", json=setup)
        assert response.status_code == 200, response.text

    async def rows(self, id, count):
        """The task's rows in the AI log, once there are this many and none is pending."""

        async def settled():
            response = await self.http.get("/v1/ai-log", params={"task": id})
            items = response.json().get("items", [])
            return len(items) >= count and all(i["status"] != "pending" for i in items) and items

        return await until(settled)

    async def close(self):
        await stop(*(task for tasks in self._tasks.values() for task in tasks))
        for server, serving, http in self._gateways:
            await http.aclose()
            await halt(server, serving)

    def _noting_direct_calls(self, services):
        self._direct_calls.append(calls := DirectCalls(services))
        return calls

    def _has_every_record(self):
        """That of an outside call is written just after its caller has had the reply."""
        calls = (call for each in self._direct_calls for call in each._calls.values())
        return not any(call.has_ended for call in calls)

    def _ready(self, name):
        for task in self._tasks[name]:
            if task.done():
                task.result()
        return all(service.ready for service in self.services[name])


@pytest.fixture
async def stack(config, log, project, monkeypatch):
    stack = Stack(config, log, project, monkeypatch)
    yield stack
    await stack.close()


@pytest.fixture
async def with_ailog(stack, postgres_url):
    stack.configure(postgres_url=postgres_url)
    await stack.start("ailog")


@pytest.fixture
def paid(stack, postgres_url):
    async def paid(model, **settings):
        stack.use(model, **PRICED)
        stack.configure(postgres_url=postgres_url, settings=settings)
        return await stack.run()

    return paid


def said(response):
    """The text of a chat completion."""
    assert response.status_code == 200, response.text
    return response.json()["choices"][0]["message"]["content"]


def refusal(response):
    return response.status_code, response.json()["error"]["message"]


@asynccontextmanager
async def sse(http, path, **options):
    """The frames of a stream, each as (id, type, event)."""

    async def frames(response):
        rest = b""
        async for chunk in response.aiter_bytes():
            *whole, rest = (rest + chunk).split(b"\n\n")
            for frame in whole:
                fields = dict(line.decode().split(": ", 1) for line in frame.split(b"\n"))
                if "id" in fields:
                    yield int(fields["id"]), fields["event"], json.loads(fields["data"])

    async with http.stream("GET", path, **options) as response:
        assert response.status_code == 200
        yield frames(response)


async def take(frames, count):
    return [await anext(frames) for _ in range(count)]
