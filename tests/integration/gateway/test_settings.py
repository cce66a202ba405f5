import asyncio
import json

from shunter_schemas import LlmStarted, TaskSubmitted
from tests.support.scripts import simple


async def shown(stack, key, **scope):
    items = (await stack.http.get("/v1/settings", params=scope)).json()["items"]
    return next((item["value"], item["source"]) for item in items if item["key"] == key)


async def test_a_change_holds_for_the_next_task_and_call_with_no_restart(stack):
    stack.use(simple("Hi."))
    model = stack.config.models["scripted"].model_dump(include={"id"})
    stack.configure(models={"own": model, "far": model}, tiers={"local_fast": "own"})
    await stack.run()
    await stack.http.patch("/v1/settings", json={"max_goals": 3, "tiers": {"cloud_coding": "far"}})
    await stack.http.patch(
        "/v1/settings?project=app", json={"max_goals": 1, "model_preference": "quality"}
    )

    plain = await stack.task()
    body = {"text": "Hi", "task_id": "bus", "project": "app"}
    await stack.log.nc.publish("shunter.submit.default", json.dumps(body).encode())
    for history, expected in ((plain, (3, "own")), (await stack.finished("bus"), (1, "far"))):
        goals = history.one(TaskSubmitted).settings.max_goals
        assert (goals, history.of(LlmStarted)[-1].model) == expected
    assert await shown(stack, "max_goals", client="default") == (3, "global")
    assert await shown(stack, "max_goals", project="app") == (1, "project")


async def test_simultaneous_changes_are_all_kept_and_a_bad_one_changes_nothing(stack):
    stack.http = await stack.gateway()
    keys = ["max_goals", "history_messages", "max_coding_jobs", "max_iterations_per_goal"]
    await asyncio.gather(*(stack.http.patch("/v1/settings", json={key: 7}) for key in keys))
    for path, body, status in [
        ("", {"max_goals": 1, "language": 5}, 422),
        ("?client=default", {"max_goals": 1, "max_coding_jobs": 1}, 422),
        ("?project=nowhere", {"max_goals": 1}, 422),
        ("?client=nobody", {"max_goals": 1}, 403),
        ("", {"language": "x" * 1_000_000}, 413),
        ("", [], 422),
    ]:
        assert (await stack.http.patch(f"/v1/settings{path}", json=body)).status_code == status
    assert [await shown(stack, key, project="app") for key in keys] == [(7, "global")] * 4
