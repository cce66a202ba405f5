"""Walks every route of the OpenAPI document: as another client, and with each role."""

import asyncio
import json
import re
from itertools import count

import pytest

from shunter.bus.log import new_envelope
from shunter.bus.subjects import LaneId
from shunter.config.tools import Source, ToolRule
from shunter.executor.tools.base import READS, Caller, Result
from shunter.executor.tools.outside.cache import Cache
from shunter.executor.tools.outside.declared import DeclaredTool, as_tool
from shunter.gateway.auth import rights
from shunter.gateway.auth.identity import Client
from shunter.stores.redis import redis_client
from shunter.testing import Gate, Reply, call
from shunter_schemas import DeadLetter, Failure, LlmQueued, TaskClosed
from tests.support.access import acting, items, key, ok, submit
from tests.support.fake_tools import spec
from tests.support.scripts import direct
from tests.support.stack import PRICED, sse
from tests.support.waiting import until

OPEN = {"/", "/healthz", "/readyz", "/metrics", "/asyncapi.json"}
OPEN |= {"/.well-known/agent-card.json"}
SIGNED = {"/v1/triggers/{name}"}
CHAT = {"model": "scripted", "messages": [{"role": "user", "content": "Hi"}], "stream": False}
EMBED = {"model": "scripted", "input": "Hi", "prompt": "Hi"}
ANY = "submit read approve"
# Each route: the roles besides admin that may use it (None: no client's key), and a body.
WALK = {
    "POST /v1/tasks": ("submit", {"text": "Hi", "project": "{project}"}),
    "GET /v1/tasks": ("read", None),
    "GET /v1/tasks/{id}": ("read", None),
    "DELETE /v1/tasks/{id}": ("", None),
    "GET /v1/tasks/{id}/events": ("read", None),
    "POST /v1/tasks/{id}/cancel": ("submit", None),
    "POST /v1/tasks/{id}/messages": ("submit", {"text": "Hi"}),
    "POST /v1/tasks/{id}/fork": ("submit", {"at": 1}),
    "GET /v1/events": ("read", None),
    "GET /v1/ai-log": ("read", None),
    "GET /v1/conversations": ("read", None),
    "GET /v1/conversations/{id}": ("read", None),
    "GET /v1/conversations/{id}/turns": ("read", None),
    "DELETE /v1/conversations/{id}/project": ("submit", None),
    "DELETE /v1/conversations/{id}": ("submit", None),
    "PUT /v1/conversations/{id}": ("submit", {"system_prompt": "Obey."}),
    "GET /v1/actions": (ANY, None),
    "POST /v1/actions/{name}": ("submit", {"input": "Hi", "project": "{project}"}),
    "GET /v1/approvals": ("read approve", None),
    "GET /v1/approvals/{id}": ("read approve", None),
    "POST /v1/approvals/{id}": ("approve", {"decision": "reject"}),
    "GET /v1/schedules": ("read", None),
    "POST /v1/schedules": ("submit", {"text": "Hi", "cron": "0 9 1 1 *", "project": "{project}"}),
    "POST /v1/schedules/{id}/run": ("submit", None),
    "DELETE /v1/schedules/{id}": ("submit", None),
    "GET /v1/knowledge": ("read", None),
    "GET /v1/memories": ("read", None),
    "DELETE /v1/memories/{id}": ("", None),
    "GET /v1/settings": ("read", None),
    "PATCH /v1/settings": ("", {"language": "Latin"}),
    "GET /v1/gpus": ("read", None),
    "GET /v1/gpus/report": ("read", None),
    "POST /v1/calls/{id}/cancel": ("", None),
    "POST /v1/callers/{name}/cancel": ("", None),
    "POST /v1/files": ("submit", None),
    **{f"GET /v1/files{path}": ("submit", None) for path in ("", "/{id}", "/{id}/content")},
    "DELETE /v1/files/{id}": ("submit", None),
    "POST /v1/batches": ("submit", {"input_file_id": "file-1", "endpoint": "/v1/embeddings"}),
    "GET /v1/batches": ("submit read", None),
    "GET /v1/batches/{id}": ("submit read", None),
    "GET /v1/batches/{id}/results": ("submit", None),
    "POST /v1/batches/{id}/cancel": ("submit", None),
    **{f"POST /v1/images/{path}": ("submit", EMBED) for path in ("generations", "edits")},
    "PUT /v1/gpus/{gpu}/leases/{id}": ("", {"gb": 1}),
    "DELETE /v1/gpus/{gpu}/leases/{id}": ("", None),
    "GET /v1/costs": ("read", None),
    "GET /v1/processes": ("read", None),
    "GET /v1/dead-letters": ("", None),
    "GET /v1/dead-letters/{id}": ("", None),
    "POST /v1/dead-letters/{id}/redrive": ("", None),
    "GET /v1/clients": (ANY, None),
    "POST /v1/clients": (None, {"name": "{client}"}),
    "PATCH /v1/clients/{name}": (None, {"enabled": False}),
    "DELETE /v1/clients/{name}": (None, None),
    "GET /v1/projects": (ANY, None),
    "PUT /v1/projects/{name}": (None, {"path": "/"}),
    "DELETE /v1/projects/{name}": (None, None),
    "POST /v1/projects/{name}/prune": ("", {}),
    "GET /v1/webhook-deliveries": ("", None),
    "POST /v1/webhook-deliveries/{id}/resend": ("", None),
    **dict.fromkeys(("POST /mcp", "POST /ag-ui", "POST /a2a"), (ANY, {})),
    "GET /v1/keys": ("", None),
    "POST /v1/keys": ("", {"name": "spy", "client": "{client}"}),
    "DELETE /v1/keys/{id}": ("", None),
    "POST /v1/keys/{id}/rotate": ("", {}),
    "POST /v1/sign-in-links": ("read approve", None),
    "GET /v1/models": (ANY, None),
    "GET /v1/models/{name}": (ANY, None),
    "POST /v1/chat/completions": ("submit", CHAT),
    "POST /v1/embeddings": ("submit", EMBED),
    **{
        f"POST /v1/{path}": ("submit", EMBED)
        for path in ("completions", "responses", "rerank", "infill")
    },
    **{
        f"POST /v1/audio/{path}": ("submit", EMBED)
        for path in ("speech", "transcriptions", "translations")
    },
    "GET /v1/responses/{id}": ("submit", None),
    "DELETE /v1/responses/{id}": ("submit", None),
    "GET /ollama/api/ps": (ANY, None),
    "GET /ollama/api/version": (ANY, None),
    "POST /ollama/api/show": (ANY, EMBED),
    "POST /ollama/api/pull": ("", EMBED),
    "POST /ollama/api/create": ("", EMBED),
    "POST /ollama/api/copy": ("", {"source": "a", "destination": "b"}),
    "POST /ollama/api/blobs/{digest}": ("", None),
    "HEAD /ollama/api/blobs/{digest}": ("", None),
    "DELETE /ollama/api/delete": ("", EMBED),
    "POST /v1/messages": ("submit", CHAT | {"max_tokens": 9}),
    "POST /v1/messages/count_tokens": ("submit", CHAT),
    "GET /ollama/api/tags": (ANY, None),
    "POST /ollama/api/chat": ("submit", CHAT),
    "POST /ollama/api/generate": ("submit", EMBED),
    "POST /ollama/api/embed": ("submit", EMBED),
    "POST /ollama/api/embeddings": ("submit", EMBED),
}
# All that the client "acme" has, writes or names contains one of these.
THEIRS = re.compile("acme|marmalade")
MAKE_ANEW = {"PUT /v1/conversations/{id}", "POST /v1/sign-in-links"}
SHARED = {"GET /v1/actions", "GET /v1/models", "GET /v1/models/{name}", "GET /ollama/api/tags"}
SHARED |= {"GET /ollama/api/ps", "GET /ollama/api/version", "POST /ollama/api/show"}


async def routes(http):
    paths = (await http.get("/openapi.json")).json()["paths"]
    found = {f"{m.upper()} {path}" for path in paths.keys() - OPEN - SIGNED for m in paths[path]}
    unknown = found - (WALK.keys() & rights.ROUTES.keys())
    assert not unknown, f"Add these to WALK, and to ROUTES in gateway/rights.py: {unknown}"
    return [route for route in WALK if route in found]


async def test_each_route_takes_its_roles_and_no_other(stack):
    http = await stack.gateway()
    keys = {role: await key(http, "acme", role) for role in (*ANY.split(), "admin")}
    for route in await routes(http):
        method, path = route.format(id="1", name="x", gpu="x", digest="x").split()
        allowed = set()
        for role, headers in keys.items():
            async with http.stream(method, path, headers=headers) as response:
                allowed |= {role} if response.status_code not in (401, 403) else set()
        roles = WALK[route][0]
        assert allowed == (set() if roles is None else {"admin", *roles.split()}), route

    @http.app.get("/v1/tasks/{id}/unlisted")
    async def unlisted(client: Client):
        return client

    assert (await http.get("/v1/tasks/t/unlisted", headers=keys["admin"])).status_code == 403
    assert await ok(http.get("/v1/tasks/t/unlisted")) == "default"


async def furnish(stack, project):
    """Give "acme" one of everything. Returns its key, and the name of its thing of each kind."""
    http, acme = stack.http, await key(stack.http, "acme", name="marmalade")
    table = {"path": str(project), "clients": ["acme"]}
    await ok(http.put("/v1/projects/marmalade", json=table))
    await ok(http.patch("/v1/settings", json={"language": "marmalade"}, headers=acme))
    later = {"id": "marmalade", "text": "Hi", "cron": "0 9 1 1 *"}
    await ok(http.post("/v1/schedules", json=later, headers=acme))
    lines = {"file": ("marmalade.jsonl", json.dumps({"custom_id": "marmalade", "body": CHAT}))}
    file = await ok(http.post("/v1/files", files=lines, data={"purpose": "batch"}, headers=acme))
    asked = {"endpoint": "/v1/chat/completions", "completion_window": "24h"}
    asked |= {"input_file_id": file["id"], "metadata": {"about": "marmalade"}}
    batch = await ok(http.post("/v1/batches", json=asked, headers=acme))

    async def has_ended():
        return (await ok(http.get(f"/v1/batches/{batch['id']}", headers=acme)))["completed_at"]

    await until(has_ended)
    mine = {"project": "marmalade", "conversation": "marmalade"}
    await submit(http, acme, "Remember marmalade", task_id="marmalade-done", **mine)
    await stack.seen(TaskClosed)
    await submit(http, acme, "Ask about marmalade", task_id="marmalade", **mine)
    (approval,) = await until(lambda: items(http, "/v1/approvals", acme))
    (memory,) = await items(http, "/v1/memories", acme)
    names = dict.fromkeys(("tasks", "conversations", "schedules", "projects"), "marmalade")
    names |= {"approvals": approval["id"], "memories": str(memory["id"]), "keys": acme.id}
    names |= {"files": file["id"], "batches": batch["id"]}
    message = {"queue": "inbox", "subject": "shunter.submit.acme", "payload": '{"text": "Hi"}'}
    failure = Failure(kind="dead_letter", message="marmalade")
    letter = DeadLetter(**message, sequence=1, failure=failure, traceback="", fails_task=False)
    seq = await stack.log.append(
        new_envelope(letter, LaneId("acme", "_inbox", "dead"), 1, "test", None), 0
    )
    return acme, names | {"clients": "acme", "dead-letters": str(seq)}


async def probe(http, route, headers, names, client="nobody", project="nothing"):
    """The status and the text of the answer, less the names that the request itself gave."""
    method, path = route.split()
    name = names.get(path.removeprefix("/v1").split("/")[1], "987654")
    body = json.dumps(WALK[route][1]).replace("{client}", client).replace("{project}", project)
    if method == "POST" and not path.startswith("/v1/tasks"):
        headers = {**headers, "X-Shunter-Project": project}
    async with http.stream(
        method,
        path.format(id=name, name=name, gpu="x", digest="x"),
        content=body,
        headers=headers,
    ) as response:
        endless = path == "/v1/events" and response.is_success
        text = "" if endless else (await response.aread()).decode()
    sent = f"{response.request.url.path} {body} {headers.get('X-Shunter-Project')}"
    for given in (name, client, project):
        text = re.sub(rf"\b{given}\b", "NAME", text) if given in sent else text
    return response.status_code, text


@pytest.mark.slow
@pytest.mark.usefixtures("with_ailog")
async def test_no_route_shows_or_touches_what_is_another_clients(stack, project):
    remember = call("remember", text="Remember marmalade.", kind="preference")
    stack.configure(gpus={"main": {"vram_gb": 24}})
    stack.use(
        direct()
        .when("Hold on", Reply("Held.", gate=(gate := Gate())))
        .when("Ask about marmalade", call("ask_user", question="Is marmalade good?"))
        .when(lambda prompt: prompt.tool_results, "Done.")
        .when("Remember marmalade", remember)
        .when("", "Hi."),
        slots=1,
        gpu="main",
        **PRICED,
    )
    stack.configure(knowledge={"marmalade": {"path": project, "clients": ["acme"]}})
    walk = await routes(await stack.gateway())
    http = (await stack.run()).http
    acme, names = await furnish(stack, project)
    strangers = [await key(http, "rival"), await key(http, "default")]
    await stack.finished(await submit(http, strangers[0], "Hi", task_id="own"))
    held = CHAT | {"messages": [{"role": "user", "content": "Hold on"}]}
    calls = [asyncio.create_task(http.post("/v1/chat/completions", json=held, headers=acme))]
    await until(lambda: gate.held)
    calls += [asyncio.create_task(http.post("/v1/chat/completions", json=held, headers=acme))]
    await stack.seen(LlmQueued)
    await until(lambda: queued(http, acme))

    async def owned():
        """What the owner is shown, by the routes that can be read to their end."""
        skipped = {*SHARED, "GET /v1/responses/{id}", "GET /v1/events", "GET /v1/tasks/{id}/events"}
        skipped |= {"GET /v1/webhook-deliveries"}  # The tests of webhooks make some.
        reads = [r for r in walk if r.startswith("GET") and r not in skipped]
        return {route: await probe(http, route, acme, names) for route in reads}

    async def all_is_there():
        logged = await items(http, "/v1/ai-log", acme)
        return [item["status"] for item in logged[:2]] == ["pending", "success"]

    await until(all_is_there)
    before = await owned()
    for route, (status, text) in before.items():
        assert (status, bool(THEIRS.search(text)) or "{" in route) == (200, True), route

    for stranger in strangers:
        for route in walk:
            theirs = await probe(http, route, stranger, names, "acme", "marmalade")
            assert not THEIRS.search(theirs[1]), route
            if route not in MAKE_ANEW and (route[:3] != "GET" or "{" in route):
                assert theirs == await probe(http, route, stranger, {}), route
            posing = [
                await probe(http, route, acting(client, stranger), names)
                for client in ("acme", "nobody")
            ]
            assert (posing[0][0], posing[0]) == (403, posing[1]), route
        for path in ("settings?client=", "events?client=", "settings?project=marmalade&client="):
            asked = [await http.get(f"/v1/{path}{c}", headers=stranger) for c in ("acme", "nobody")]
            assert (asked[0].status_code, asked[0].text) == (403, asked[1].text)
        assert (await http.get("/v1/events?all_clients=true", headers=stranger)).status_code == 403
        for path in ("ai-log?task=", "approvals?task=", "tasks?project=", "memories?query="):
            assert await items(http, f"/v1/{path}marmalade", stranger) == []
        near = await http.get("/v1/settings?project=marmalad", headers=stranger)
        assert (near.status_code, THEIRS.search(near.text)) == (422, None)
    for path in OPEN:
        assert not THEIRS.search((await http.get(path)).text), path

    (gpu,) = await items(http, "/v1/gpus", strangers[0])
    assert (gpu["queue"], gpu["running"], gpu["backlog"]) == ([], [], 1)
    live = dict.fromkeys(
        ("GET /v1/gpus", "GET /v1/gpus/report", "GET /v1/processes")
    )  # These tell the time.
    assert await owned() | live == before | live
    gate.open()
    assert [response.status_code for response in await asyncio.gather(*calls)] == [200, 200]

    # The same id is another task, and a stream from the log's beginning has only its own.
    await submit(http, strangers[0], "Hi", task_id="marmalade")
    async with sse(http, "/v1/events?after=0", headers=strangers[0]) as frames:
        async for _, type, event in frames:
            assert (event["client"], "acme" in json.dumps(event)) == ("rival", False)
            if (type, event["subject"]) == ("task.completed", "marmalade"):
                break
    task = await ok(http.get("/v1/tasks/marmalade", headers=acme))
    assert task["state"] == "waiting_approval"


async def test_a_cached_tool_result_is_for_its_client_alone(redis_server):
    async def send(arguments):
        return Result(text=f"Answer {next(answers)}")

    answers, source = count(1), Source(clients=["acme", "rival"])
    declared = DeclaredTool(spec("look", "Looks."), READS, "", None, ToolRule(), 9, True, send)
    async with redis_client(redis_server.url) as redis:
        callers = (Caller(LaneId(c, "t", "g"), None, None) for c in ("acme", "rival", "acme"))
        tools = (as_tool(declared, "wiki", source, caller, Cache(redis)) for caller in callers)
        assert [(await tool.run({})).text[-1] for tool in tools] == ["1", "2", "1"]


async def queued(http, headers):
    return any(gpu["queue"] for gpu in await items(http, "/v1/gpus", headers))
