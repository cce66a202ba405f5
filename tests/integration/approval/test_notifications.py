"""Notifications, through the real Apprise, to a server of its plain JSON kind."""

import json

import pytest
from starlette.responses import Response

from shunter.base.errors import SetupError
from shunter.testing import call
from shunter_schemas import TaskSubmitted
from tests.support.access import items, key, ok, submit
from tests.support.loopback import Loopback
from tests.support.scripts import direct, doing
from tests.support.servers import new_folder
from tests.support.waiting import until

pytestmark = pytest.mark.slow

PAGES = "https://shunter.example/ui"


@pytest.fixture
async def phone(tmp_path, stack):
    """A path in its `failing` refuses one message."""

    async def handle(request):
        if (path := request.url.path) in server.failing:
            server.failing.remove(path)
            return Response(status_code=500)
        server.messages.append((path, (await request.json())["message"]))
        return Response()

    stack.configure(public_url="https://shunter.example/")
    stack.tune(webhook_poll=0.05, batch_look=0.05)
    server = await Loopback(new_folder(tmp_path / "ports"), handle).start()
    server.messages, server.failing = [], []
    server.at = lambda path: server.url.replace("http", "json") + path
    yield server
    await server.stop()


async def test_a_request_reaches_each_service_once_and_its_text_only_who_asked_for_it(stack, phone):
    phone.failing = ["/slow"]
    own = {"acme": {"urls": [phone.at("/acme")], "include_text": True}}
    stack.configure(notify={"urls": [phone.at("/all"), phone.at("/slow")], "per_client": own})
    await stack.run(doing(call("ask_user", question="Which <b>hive</b>?")))
    acme = await key(stack.http, "acme")
    await submit(stack.http, acme)
    await until(lambda: len(phone.messages) >= 3)

    async def is_sent():
        return not await items(stack.http, "/v1/webhook-deliveries")

    await until(is_sent)
    (request,) = await items(stack.http, "/v1/approvals", acme)
    told = f"A task has a question for you.\n{PAGES}/@acme/approvals/{request['id']}"
    assert sorted(phone.messages) == [
        ("/acme", f"{told}\nWhich <b>hive</b>?"),
        ("/all", f"acme: {told}"),
        ("/slow", f"acme: {told}"),
    ]
    assert request["decision"] is None


async def test_the_ends_of_background_tasks_schedules_and_batches_are_told(stack, phone):
    stack.configure(notify={"urls": [phone.at("/")]})
    await stack.run(direct().when("", "A secret."))
    await stack.task("In the foreground")
    night = await stack.submit("A secret", priority="background")
    new = {"id": "daily", "text": "Look", "cron": "0 9 1 1 *", "priority": "foreground"}
    await ok(stack.http.post("/v1/schedules", json=new))
    daily = (await ok(stack.http.post("/v1/schedules/daily/run")))["id"]
    body = {"model": "nobody", "messages": []}
    lines = {"file": ("secret.jsonl", json.dumps({"custom_id": "1", "body": body}))}
    file = await ok(stack.http.post("/v1/files", data={"purpose": "batch"}, files=lines))
    batch = {"input_file_id": file["id"], "endpoint": "/v1/chat/completions"}
    await ok(stack.http.post("/v1/batches", json=batch))

    await until(lambda: len(phone.messages) >= 3)

    assert sorted(message for _, message in phone.messages) == [
        f"A background task is done.\n{PAGES}/@default/tasks/{night}",
        f"A batch is done: 0 of 1 lines have a result, and 1 failed.\n{PAGES}/@default/running",
        f'The task of schedule "daily" is done.\n{PAGES}/@default/tasks/{daily}',
    ]


async def test_a_schedule_is_run_now_once_for_each_key_and_tells_when_it_last_ran(stack):
    await stack.run(model := direct().when("", "Done."))
    new = {"id": "daily", "text": "Look", "cron": "0 9 1 1 *", "timezone": "Asia/Tokyo"}
    before = await ok(stack.http.post("/v1/schedules", json=new))

    async def run(once):
        path, headers = "/v1/schedules/daily/run", {"Idempotency-Key": once}
        id = (await ok(stack.http.post(path, headers=headers)))["id"]
        return id, (await stack.finished(id)).one(TaskSubmitted).context

    first, repeated, second = await run("a"), await run("a"), await run("b")

    assert (repeated, first[1], second[1][-6:]) == (first, None, "+0900.")
    assert "It last ran at" in model.prompts[-1].text
    (after,) = await items(stack.http, "/v1/schedules")
    assert (after["next_at"], after["last_task"]) == (before["next_at"], second[0])


async def test_a_wrong_url_is_named_by_its_place_and_not_shown(stack):
    stack.configure(notify={"urls": ["json://127.0.0.1:1", "nosuch://the-token"]})
    with pytest.raises(
        SetupError, match=r"^notify: Apprise can't use URL number 2\. Check its form"
    ):
        await stack.start("approval")
