"""Revoking a key stops its work, and rotating it doesn't."""

from datetime import UTC, datetime

import pytest

from shunter.testing import Gate, Reply, ScriptedModel
from shunter_schemas import LlmFailed, LlmRequested
from tests.support.access import items, key, ok, submit
from tests.support.scripts import NEEDS_APPROVAL, errands
from tests.support.stack import refusal
from tests.support.waiting import until


@pytest.fixture(autouse=True)
def quick(stack):
    stack.tune(revocation_check=0.05)


@pytest.mark.parametrize("stream", [False, True])
async def test_waiting_calls_outlast_a_rotation_and_not_a_revocation(stack, stream):
    model = ScriptedModel().when("", Reply(["Fine"], gate=(gate := Gate())))
    stack.use(model, slots=1)
    await stack.serve_models()
    rotated, revoked = await key(stack.http, "acme"), await key(stack.http, "acme")
    kept = [stack.chat("scripted", headers=rotated, stream=stream) for _ in range(2)]
    await until(lambda: gate.held)
    dropped = [stack.chat("scripted", headers=revoked, stream=stream) for _ in range(3)]
    await stack.seen(LlmRequested, count=5)

    await ok(stack.http.post(f"/v1/keys/{rotated.id}/rotate", json={}))
    await ok(stack.http.delete(f"/v1/keys/{revoked.id}"))

    assert [refusal(await each) for each in dropped] == [(401, "The key no longer works.")] * 3
    await stack.seen(LlmFailed, count=3)
    gate.open()
    assert ["Fine" in (await each).text for each in kept] == [True, True]
    assert len(model.prompts) == 2


async def test_its_tasks_are_cancelled_and_its_schedules_refused(stack):
    await stack.run(errands())
    kept, revoked = await key(stack.http, "acme"), await key(stack.http, "acme")
    staying, going = [await submit(stack.http, each, NEEDS_APPROVAL) for each in (kept, revoked)]
    await stack.stop("triage")
    due = {"text": "Hi", "at": datetime.now(UTC).isoformat()}
    await ok(stack.http.post("/v1/schedules", json=due, headers=revoked))

    await ok(stack.http.delete(f"/v1/keys/{revoked.id}"))
    await stack.start("triage")

    async def refused():
        return (await items(stack.http, "/v1/schedules", kept))[0]["last_error"]

    assert (await stack.finished(going)).closing.type == "task.cancelled"
    assert "is revoked" in await until(refused)
    assert (await ok(stack.http.get(f"/v1/tasks/{staying}", headers=kept)))["closed_at"] is None


async def test_no_two_working_keys_share_a_name_in_the_usage(stack):
    await stack.serve_models(models={"m": {"id": "ollama/m"}})
    first = await key(stack.http, "acme", name="ci")
    await key(stack.http, "rival", name="ci")

    async def status(**fields):
        return (await stack.http.post("/v1/keys", json=fields)).status_code

    assert await status(name="ci", client="acme") == await status(name="ci", service=True) == 422
    assert await status(name="admin") == await status(name="trigger-issues") == 422
    await ok(stack.http.delete(f"/v1/keys/{first.id}"))
    assert await status(name="ci", client="acme") == 201
