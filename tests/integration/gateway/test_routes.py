import asyncio
import json
import re

import pytest

from shunter.testing import Gate, Reply, error
from shunter_schemas import GoalStarted, LlmStarted, TaskSubmitted
from tests.support.scripts import planned, simple
from tests.support.waiting import until

MB = 1024 * 1024


def assert_problem(response, status, words):
    assert response.status_code == status
    assert response.headers["content-type"] == "application/problem+json"
    assert response.json()["status"] == status
    assert words in response.json()["detail"]


async def test_every_route_with_data_needs_the_token(stack):
    http = await stack.gateway()
    del http.headers["Authorization"]
    paths = (await http.get("/openapi.json")).json()["paths"]
    guarded = [
        path for path in paths if path.startswith(("/v1", "/ollama", "/mcp", "/a2a", "/ag-ui"))
    ]
    guarded.remove("/v1/triggers/{name}")  # It takes a signature.
    routes = [(method, path) for path in guarded for method in paths[path]]
    assert {("post", "/v1/tasks"), ("get", "/v1/gpus"), ("post", "/ollama/api/chat")} < set(routes)
    for method, path in routes:
        for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": b"Bearer \xe9"}):
            response = await http.request(
                method, path.format(id="t", name="m", gpu="g", digest="d"), headers=headers
            )
            assert response.status_code == 401
            assert "Bearer" in response.text or method == "head"
    assert_problem(await http.get("/v1/tasks"), 401, "Bearer")
    for path in ("/", "/healthz", "/readyz", "/metrics", "/asyncapi.json"):
        assert (await http.get(path)).status_code == 200


async def test_every_reference_in_the_openapi_document_resolves(stack):
    response = await (await stack.gateway()).get("/openapi.json")
    names = set(re.findall(r'"\$ref":"#/components/schemas/([^"]+)"', response.text))
    assert "Submission" in names
    assert names <= set(response.json()["components"]["schemas"])


async def test_a_task_goes_through_its_states(stack):
    async def view():
        return (await stack.http.get(f"/v1/tasks/{id}")).json()

    await stack.run(planned(a=[]).when("", "Done."), without=["triage", "executor"])
    id = await stack.submit()
    assert (await view())["state"] == "queued"
    await stack.start("triage")
    await stack.seen(GoalStarted, id)
    assert (await view())["state"] == "executing"
    await stack.start("executor")
    await stack.finished(id)

    expected = {"id": id, "state": "completed", "waiting_for": None, "answer": "Done."}
    expected |= {"error": None, "artifacts": [], "cost_usd": 0}
    assert (await view()).items() >= expected.items()
    assert_problem(await stack.http.post(f"/v1/tasks/{id}/cancel"), 409, "already ended")


async def test_a_failed_task_names_its_cause(stack):
    await stack.run(simple(error(401, "Bad key.")))
    id = (await stack.task())[0].subject
    view = (await stack.http.get(f"/v1/tasks/{id}")).json()
    assert (view["state"], view["error_kind"]) == ("failed", "request_failed")
    assert "Bad key." in view["error"]


async def test_an_idempotency_key_gives_one_task_across_replicas(stack):
    await stack.run(model := simple("Hi."))
    posts = [
        http.post("/v1/tasks", json={"text": "Hi"}, headers={"Idempotency-Key": "a key. * >"})
        for http in (stack.http, await stack.gateway()) * 10
    ]
    (id,) = {response.json()["id"] for response in await asyncio.gather(*posts)}
    assert len((await stack.finished(id)).of(TaskSubmitted)) == 1
    assert len(model.prompts) == 2

    other = {"json": {"text": "Other"}, "headers": {"Idempotency-Key": "a key. * >"}}
    assert_problem(await stack.http.post("/v1/tasks", **other), 409, "another request")


async def test_bad_requests_get_problem_details(stack):
    http = (await stack.run(simple("Hi."))).http
    assert_problem(await http.post("/v1/tasks", content=b"{"), 400, "not usable JSON")
    assert_problem(await http.post("/v1/tasks", json={}), 422, "text")
    assert_problem(await http.get("/v1/nothing"), 404, "Not Found")
    assert_problem(await http.delete("/v1/tasks"), 405, "Not Allowed")
    assert_problem(await http.get("/v1/tasks?cursor=x"), 422, "cursor")
    assert_problem(await http.get("/v1/ai-log?task=*"), 422, "not a valid id")
    assert_problem(
        await http.get("/v1/events", headers={"Last-Event-ID": "x"}), 422, "whole number"
    )
    assert_problem(await http.get("/v1/tasks"), 503, "No worker answered")
    await stack.task()
    for method, path in [("GET", ""), ("GET", "/events"), ("POST", "/cancel")]:
        assert_problem(await http.request(method, f"/v1/tasks/nope{path}"), 404, 'no task "nope"')
        for id in ("*", ">", "a.b", "a b", "_rejected"):
            assert_problem(
                await http.request(method, f"/v1/tasks/{id}{path}"), 422, "not a valid id"
            )


async def test_each_limit_is_exact_and_named(stack):
    def nested(depth):
        return json.loads('{"k":' * depth + "1" + "}" * depth)

    async def endless():
        for _ in range(9):
            yield b" " * MB

    async def post(**fields):
        return await http.post("/v1/tasks", json={"text": "Hi", **fields})

    http = await stack.gateway()
    for fits, exceeds, status, limit in [
        ({"text": "ü" * (MB // 2)}, {"text": "ü" * (MB // 2) + "x"}, 422, "1 MB"),
        ({"context": "x" * 7 * MB}, {"context": "x" * 8 * MB}, 413, "8 MB"),
        ({"metadata": nested(63)}, {"metadata": nested(64)}, 400, "64 levels"),
        ({"task_id": "x" * 64}, {"task_id": "x" * 65}, 422, "64 characters"),
    ]:
        assert (await post(**fits)).status_code == 202
        assert_problem(await post(**exceeds), status, limit)
    assert_problem(await http.post("/v1/tasks", content=endless()), 413, "8 MB")


async def test_a_client_with_too_many_unfinished_tasks_is_refused_until_one_ends(stack):
    stack.configure(max_unfinished_tasks=20)
    await stack.run(simple(Reply("Hi.", gate=(gate := Gate()))))
    ids = [await stack.submit(task_id=f"t{n}") for n in range(20)]
    assert_problem(await stack.http.post("/v1/tasks", json={"text": "Hi"}), 429, "20 unfinished")
    assert await stack.submit(task_id="t0") == "t0"

    gate.open()
    await stack.finished(ids[0])
    await stack.submit()


async def test_submissions_are_refused_before_the_log_is_full(stack):
    async def refused():
        response = await stack.http.post("/v1/tasks", json={"text": "x" * 300_000})
        return response.status_code != 202 and response

    stack.configure(log_max_gb=0.005)
    stack.http = await stack.gateway()
    assert_problem(await until(refused), 507, "raise log_max_gb")


@pytest.mark.parametrize("text", ["OK", "Přelož «good morning» 日本語に, please 🐝"])
async def test_any_text_is_ordinary_input(stack, text):
    await stack.run(simple(lambda prompt: prompt.last))
    history = await stack.task(text)
    assert history.closing.answer == text
    assert history.of(LlmStarted)[0].action == "triage"
