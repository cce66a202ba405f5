"""Changes to the set-up: their events, a key's rotation and a client's removal."""

from contextlib import suppress

import asyncpg
import pytest
from nats.js.errors import NotFoundError

from shunter.bus import subjects
from shunter.testing import call
from shunter_schemas import Change
from tests.support.access import Bearer, acting, items, key, ok, submit
from tests.support.scripts import NEEDS_APPROVAL, direct, errands
from tests.support.waiting import until


async def test_each_change_is_an_event_of_its_client_with_who_made_it(stack, project):
    http = (await stack.run(errands())).http
    acme = await key(http, "acme", name="ops")
    await ok(http.post("/v1/clients", json={"name": "acme"}))
    await ok(http.put("/v1/projects/shop", json={"path": str(project)}, headers=acting("acme")))
    await ok(http.patch("/v1/settings", json={"max_goals": 2}, headers=acme))
    yearly = {"id": "s", "text": "Hi", "cron": "0 9 1 1 *"}
    await ok(http.post("/v1/schedules", json=yearly, headers=acme))
    await ok(http.delete("/v1/schedules/s", headers=acme))
    await submit(http, acme, NEEDS_APPROVAL, task_id="t")
    (asked,) = await until(lambda: items(http, "/v1/approvals", acme))
    await ok(http.post(f"/v1/approvals/{asked['id']}", json={"decision": "approve"}, headers=acme))
    await stack.finished("t")
    await ok(http.delete("/v1/projects/shop"))
    await ok(http.delete(f"/v1/keys/{acme.id}"))
    await ok(http.patch("/v1/clients/acme", json={"enabled": False}))

    changes = [each for each in await stack.history() if isinstance(each.data, Change)]
    own = f"key {acme.id} (ops)"
    assert [(each.type, each.data.by) for each in changes] == [
        *(("client.added", "admin"), ("key.added", "admin"), ("project.changed", "admin")),
        *(("settings.changed", own), ("schedule.added", own), ("schedule.deleted", own)),
        *(("schedule.added", "task t"), ("project.removed", "admin"), ("key.revoked", "admin")),
        ("client.changed", "admin"),
    ]
    assert {each.client for each in changes} == {"acme"}
    assert changes[3].data.values == {"max_goals": 2}


async def test_a_rotated_key_keeps_its_rights_and_its_old_token_ends(stack):
    async def rotated(**body):
        return Bearer(await ok(http.post(f"/v1/keys/{first.id}/rotate", json=body)))

    async def admitted(*keys):
        return [(await http.get("/v1/clients", headers=each)).is_success for each in keys]

    http = await stack.gateway()
    first = await key(http, "acme", "read")
    second = await rotated(grace="1h")
    assert (second.id, await admitted(first, second)) == (first.id, [True, True])
    third = await rotated()
    assert await admitted(first, second, third) == [False, False, True]
    assert (await http.get("/v1/keys", headers=third)).status_code == 403

    fourth = await rotated(grace="1h")
    await ok(http.delete(f"/v1/keys/{first.id}"))
    assert await admitted(third, fourth) == [False, False]
    assert (await http.post(f"/v1/keys/{first.id}/rotate", json={})).status_code == 409


@pytest.mark.slow
@pytest.mark.usefixtures("with_ailog")
async def test_a_removed_client_leaves_no_text_and_takes_no_others(stack, postgres_url):
    async def stored(word):
        """The streams and tables that hold this word, or rows of the client of that name."""
        found = set()
        for stream in await stack.log.js.streams_info():
            info = await stack.log.js.stream_info(stream.config.name, subjects_filter=">")
            for subject in info.state.subjects or ():
                with suppress(NotFoundError):  # It is being erased.
                    message = await stack.log.js.get_last_msg(stream.config.name, subject)
                    if word.encode() in (message.data or b""):
                        found.add(stream.config.name)
        tables = "SELECT table_name FROM information_schema.columns WHERE column_name = 'client'"
        for (table,) in await database.fetch(f"{tables} AND table_schema = 'public'"):
            if await database.fetchval(f"SELECT count(*) FROM {table} WHERE client = $1", word[:4]):
                found.add(table)
        return found - {"usage", "ledger"}

    async def is_gone():
        return not await stored("acme-honey")

    remember = direct().when(lambda p: "Keep" in p.last, call("remember", text="acme-honey"))
    http, database = (await stack.run(errands(remember))).http, await asyncpg.connect(postgres_url)
    acme, kept = await key(http, "acme"), await key(http, "kept")
    for headers, word in ((acme, "acme-honey"), (kept, "kept-honey")):
        await ok(http.patch("/v1/settings", json={"language": word}, headers=headers))
        await ok(
            http.post("/v1/schedules", json={"text": word, "cron": "0 9 1 1 *"}, headers=headers)
        )
        await stack.finished(await submit(http, headers, word, conversation="c"))
    await stack.finished(await submit(http, acme, "Keep acme-honey"))
    await submit(http, acme, NEEDS_APPROVAL, task_id="open")

    assert "Disable it first" in (await http.delete("/v1/clients/acme")).text
    await ok(http.patch("/v1/clients/acme", json={"enabled": False}))
    assert "open tasks: 1" in (await http.delete("/v1/clients/acme")).text
    await ok(http.post("/v1/tasks/open/cancel", headers=acting("acme")))
    await stack.finished("open")
    assert {subjects.LOG, "memories", "tasks"} <= await stored("acme-honey")
    await ok(http.delete("/v1/clients/acme"))

    await until(is_gone, limit=60)
    assert {subjects.LOG, "tasks"} <= await stored("kept-honey")
    assert [each["name"] for each in await items(http, "/v1/clients")] == ["default", "kept"]
    assert (await http.get("/v1/tasks", headers=acme)).status_code == 401
    assert (await http.post("/v1/clients", json={"name": "acme"})).status_code == 409
    await database.close()
