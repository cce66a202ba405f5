"""Who gets at the pages. No browser is needed for this."""

import asyncio
import re

import httpx
import pytest

from shunter.bus import streams
from shunter.bus.buckets import Bucket
from shunter.gateway.auth import sessions
from shunter.gateway.pages.app import PAGES
from shunter.testing import call
from tests.support.access import acting, key, ok, submit
from tests.support.scripts import direct, simple
from tests.support.stack import TOKEN
from tests.support.waiting import until

HTML = {"Accept": "text/html"}
OWN = {"Sec-Fetch-Site": "same-origin"}
ANY = "submit read approve"
# Each route of a client's pages, with the roles besides admin that may use it.
WALK = {
    "GET /chat": "read",
    "GET /chat/{id}": "read",
    "POST /chat": "submit",
    "POST /chat/{id}": "submit",
    "GET /tasks": "read",
    "GET /tasks/{id}": "read",
    "GET /tasks/{id}/card": "read",
    "GET /tasks/{id}/parts/{name}": "read",
    "GET /tasks/{id}/events/{seq}": "read",
    "GET /tasks/{id}/export": "read",
    "POST /tasks/{id}/cancel": "submit",
    "POST /tasks/{id}/fork": "submit",
    "POST /tasks/{id}/retry": "",  # It needs both submit and read.
    "GET /models": "read",
    "POST /models": "submit",
    "GET /keys": "",
    "POST /keys": "",
    "POST /keys/{id}/revoke": "",
    "GET /approvals": "read approve",
    "GET /approvals/{id}": "read approve",
    "GET /badge": "read approve",
    "GET /changes": "read approve",
    "POST /approvals/{id}": "approve",
    "GET /running": "read",
    "POST /running/cancel": "",
    "POST /batches/{id}/cancel": "submit",
    "GET /batches/{id}/results": "submit",
    "GET /report": "read",
    "GET /log": "read",
    "GET /log/{id}": "read",
    "GET /costs": "read",
    "GET /settings": "read",
    "POST /settings": "",
}


@pytest.fixture
async def visitor():
    clients = []

    async def visitor(http, headers=None):
        """A client with a cookie jar, signed in unless `headers` is False."""
        new = httpx.AsyncClient(base_url=http.base_url, timeout=60, trust_env=False, verify=False)
        clients.append(new)
        if headers is not False:
            await new.get((await ok(http.post("/v1/sign-in-links", headers=headers)))["path"])
        return new

    yield visitor
    await asyncio.gather(*(client.aclose() for client in clients))


async def status(web, route, client, headers=OWN, id="1", seq=1):
    method, path = route.format(id=id, name="task", seq=seq).split()
    async with web.stream(method, f"/ui/@{client}{path}", headers=headers, json={}) as response:
        return response.status_code


async def test_a_link_signs_in_one_browser_once_on_any_replica(stack, visitor):
    http, other = await stack.gateway(), await stack.gateway()
    link = (await ok(http.post("/v1/sign-in-links")))["path"]
    webs = [await visitor(gateway, False) for gateway in (other, http) * 3]
    replies = await asyncio.gather(*(web.get(link, headers=HTML) for web in webs))
    assert sorted(reply.status_code for reply in replies) == [303, *[401] * 5]
    ((web, won),) = ((web, r) for web, r in zip(webs, replies, strict=True) if r.status_code == 303)
    assert re.search("HttpOnly.*Path=/ui; SameSite=lax", won.headers["set-cookie"])

    page = await web.get("/", headers=HTML, follow_redirects=True)
    assert (page.status_code, page.url.path) == (200, "/ui/@default/chat")
    assert "default-src 'none'" in page.headers["content-security-policy"]
    assert "unsafe" not in page.headers["content-security-policy"]
    assert (await web.get("/")).json()["name"] == "shunter"

    ((name, secret),) = web.cookies.items()
    cookie = {"Cookie": f"{name}={secret}"}
    assert (await web.get("/v1/tasks", headers=cookie)).status_code == 401
    stored = await Bucket(stack.log.js, streams.SESSIONS).changes(">")
    assert secret not in str(stored)
    assert await sessions.Sessions(stack.log.js, "another-token").holder_of(secret) is None
    await web.post("/ui/sign-out", headers=OWN)
    assert (await web.get("/ui/@default/chat", headers=cookie)).status_code == 401

    stack.tune(sign_in_link=-1)
    assert not (await visitor(await stack.gateway())).cookies


async def test_each_page_takes_its_roles_and_no_request_of_another_site(stack, visitor):
    routes = {f"{m} {r.path}" for page in PAGES for r in page.router.routes for m in r.methods}
    assert routes == WALK.keys()
    http = await stack.gateway()
    webs = {}
    for role in (*ANY.split(), "admin"):
        webs[role] = await visitor(http, False)
        token = (await key(http, "acme", role))["Authorization"].removeprefix("Bearer ")
        await ok(webs[role].post("/ui/sign-in", json={"token": f" {token}\n"}, headers=OWN))
    nobody, admin = await visitor(http, False), webs["admin"]
    assert (await nobody.post("/ui/sign-in", json={"token": "x"}, headers=OWN)).status_code == 422
    assert (await nobody.post("/ui/sign-in", json={"token": TOKEN})).status_code == 403

    foreign = [
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "same-site"},
        {"Origin": "null"},
    ]
    for route, roles in WALK.items():
        allowed = {role for role, web in webs.items() if await status(web, route, "acme") != 403}
        assert allowed == {"admin", *roles.split()}, route
        assert await status(nobody, route, "acme") == 401
        assert await status(admin, route, "default") == await status(admin, route, "none") == 403
        for headers in foreign + [{}] * route.startswith("POST"):
            assert await status(admin, route, "acme", headers) == 403, route
    linked = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate"}
    assert await status(admin, "GET /chat", "acme", linked) == 200
    assert await status(admin, "POST /chat", "acme", linked) == 403
    assert await status(admin, "POST /settings", "acme", {"Origin": str(http.base_url)}) == 200

    settings = "/ui/@acme/settings"
    budget = await admin.post(settings, json={"monthly_budget_usd": "900"}, headers=OWN)
    assert (budget.status_code, (await admin.get(f"{settings}?global=true")).status_code) == (
        403,
        403,
    )


async def test_a_session_sees_only_its_client_and_ends_with_its_key(stack, visitor):
    await stack.run(direct().when("", call("ask_user", question="Is marmalade good?")))
    acme, rival = await key(stack.http, "acme"), await key(stack.http, "rival")
    await submit(stack.http, acme, "Marmalade", task_id="t", conversation="t")
    await submit(stack.http, rival, "Jam", task_id="own")
    mine, theirs = await visitor(stack.http, acme), await visitor(stack.http, rival)

    async def asked():
        return "Is marmalade good?" in (await mine.get("/ui/@acme/chat/t")).text

    await until(asked)
    for route in ("GET /chat/{id}", "GET /tasks/{id}", "GET /tasks/{id}/export"):
        assert await status(theirs, route, "rival", id="t") == 404
    event = "GET /tasks/{id}/events/{seq}"
    seq = (await stack.log.first("shunter.log.acme.t.>")).seq
    assert await status(mine, event, "acme", id="t", seq=seq) == 200
    assert await status(theirs, event, "rival", id="own", seq=seq) == 404

    async with mine.stream("GET", "/ui/@acme/changes", timeout=60) as changes:
        await ok(stack.http.delete(f"/v1/keys/{acme.id}"))
        assert await status(mine, "GET /chat", "acme") == 401
        ended = asyncio.create_task(changes.aread())
        while not ended.done():  # A stream's key is checked as it is about to send something.
            await submit(stack.http, acting("acme", {}), "Hi")
            await asyncio.wait([ended], timeout=0.5)
        await ended


@pytest.mark.slow
@pytest.mark.usefixtures("with_ailog")
async def test_tasks_are_found_by_their_words_and_a_deleted_one_is_gone(stack, visitor):
    await stack.run(simple("Forty-two BEES."))
    web = await visitor(stack.http)
    await stack.turn("Count 100% of the hive", task_id="hive")
    await stack.task("Count 100 wasps", task_id="wasps")

    async def found(query):
        page = await web.get("/ui/@default/tasks", params={"query": query, "state": ""})
        return re.findall('id="task-(\\w+)"', page.text)

    async def both():
        return await found("bees count") == ["wasps", "hive"]

    await until(both)
    assert [await found(query) for query in ("100%", "WASPS", "_", "\0", "' OR ''='")] == [
        *(["hive"], ["wasps"]),
        *([], [], []),
    ]

    exported = (await web.get("/ui/@default/tasks/hive/export")).text
    assert exported.splitlines() == [e.model_dump_json() for e in await stack.history("hive")]
    assert (await web.get("/ui/@default/tasks/hive")).status_code == 200
    await stack.http.delete("/v1/tasks/hive")

    async def gone():
        return (await web.get("/ui/@default/tasks/hive")).status_code == 404

    await until(gone)
    chat = (await web.get("/ui/@default/chat/c")).text
    assert "Forty-two BEES." not in chat
