"""Model calls that need approval to spend. A call's worst case is $0.30."""

import pytest

from shunter.testing import REFERENCE_TASK, ScriptedModel, reference_model, triage
from shunter_schemas import (
    ApprovalDeferred,
    ApprovalRequested,
    LlmFailed,
    LlmPaused,
    LlmStarted,
)
from tests.support.scripts import STEPS, simple
from tests.support.stack import PRICED

ABOVE_THRESHOLD, OVER_BUDGET = {"approval_threshold_usd": 0.2}, {"monthly_budget_usd": 0}


def critical_goals():
    goals = [{"id": id, "title": id, "depends_on": [], "complexity": "critical"} for id in "abc"]
    return (
        ScriptedModel()
        .when("", triage("complex_task"), schema="triage")
        .when("", {"goals": goals}, schema="decompose")
        .when("", STEPS, schema="plan")
        .when("", "Done.")
    )


@pytest.fixture
async def mixed(stack, postgres_url):
    """Three goals that would each go to the cloud, beside a free local model."""
    stack.use(critical_goals())
    local = stack.config.models["scripted"].model_dump(include={"id"})
    stack.configure(
        postgres_url=postgres_url,
        models={"local": local, "cloud": local | PRICED},
        tiers={"local_standard": "local", "cloud_premium": "cloud"},
        settings=ABOVE_THRESHOLD | {"review_complex_goals": False, "cloud": "allow"},
    )
    await stack.run()
    stack.id = await stack.submit()
    await stack.seen(ApprovalDeferred, count=2)
    return stack


@pytest.mark.parametrize("settings", [ABOVE_THRESHOLD, OVER_BUDGET])
async def test_one_approval_gives_its_task_an_allowance_and_no_other_task(paid, settings):
    stack = await paid(model := reference_model(), **settings)
    id = await stack.submit(REFERENCE_TASK, project="app")
    (request,) = await stack.pending()
    assert (request["action_type"], request["risk"], len(model.prompts)) == (
        "cloud_spend",
        "high",
        0,
    )
    assert request["details"]["arguments"] == {"allowance_usd": 1.5}

    await stack.answer(request)
    history = await stack.finished(id)
    assert (len(history.of(ApprovalRequested)), len(model.prompts)) == (1, 12)
    month = (await stack.http.get("/v1/costs")).json()
    assert month["allowed_usd"] == month["spent_usd"] > 0
    assert month["remaining_usd"] == settings.get("monthly_budget_usd", 50)
    other = await stack.submit()
    assert (await stack.pending())[0]["task"] == other


async def test_an_edited_allowance_must_cover_the_call_and_is_asked_for_again_when_spent(paid):
    stack = await paid(model := simple("Hi."), **ABOVE_THRESHOLD)
    id = await stack.submit()
    (request,) = await stack.pending()
    too_little = await stack.answer(request, "edit", arguments={"allowance_usd": 0.29})
    assert "less than the minimum of 0.3" in too_little.json()["detail"]

    await stack.answer(request, "edit", arguments={"allowance_usd": 0.3})
    (again,) = await stack.pending()
    assert (again["id"], len(model.prompts)) == (f"{id}.2", 1)
    await stack.http.post(f"/v1/tasks/{id}/cancel")
    history = await stack.finished(id)
    assert (history.closing.type, history.one(LlmFailed).failure.kind) == (
        "task.cancelled",
        "cancelled",
    )
    assert (await stack.answer(again)).status_code == 409


@pytest.mark.parametrize(("decision", "model"), [("approve", "cloud"), ("reject", "local")])
async def test_parallel_calls_share_one_request_and_a_refusal_keeps_the_task_local(
    mixed, decision, model
):
    await mixed.answer(*await mixed.pending(), decision)
    history = await mixed.finished(mixed.id)
    assert history.closing.type == "task.completed"
    assert (len(history.of(LlmPaused)), len(history.of(ApprovalRequested))) == (3, 1)
    assert {s.model for s in history.of(LlmStarted) if s.action in ("plan", "act")} == {model}


@pytest.mark.slow
async def test_a_cancel_ends_the_call_that_asks_and_those_behind_it(mixed):
    await mixed.http.post(f"/v1/tasks/{mixed.id}/cancel")
    history = await mixed.finished(mixed.id)
    assert [failed.failure.kind for failed in history.of(LlmFailed)] == ["cancelled"] * 3
    assert (await mixed.http.get("/v1/approvals?state=pending")).json()["items"] == []


async def test_with_no_local_model_a_refusal_fails_the_task_with_its_reason(paid):
    stack = await paid(model := simple("Hi."), **ABOVE_THRESHOLD)
    id = await stack.submit()
    await stack.answer(*await stack.pending(), "reject", reason="Too dear.")
    failure = (await stack.finished(id)).closing.failure
    assert (failure.kind, failure.code, len(model.prompts)) == ("needs_approval", "rejected", 0)
    assert failure.message.endswith("Too dear.")


async def test_a_projects_budget_caps_it_and_a_change_needs_no_restart(paid):
    stack = await paid(simple("Hi."))
    await stack.http.patch("/v1/settings?project=app", json={"monthly_budget_usd": 0.1})
    assert (await stack.chat("auto")).status_code == 200
    stack.http.headers["X-Shunter-Project"] = "app"
    assert 'project "app" has $0.10 left' in (await stack.chat("auto")).json()["error"]["message"]
    await stack.http.patch("/v1/settings?project=app", json={"monthly_budget_usd": 500})
    assert (await stack.chat("auto")).status_code == 200
    await stack.http.patch("/v1/settings?client=default", json={"monthly_budget_usd": 0.1})
    assert 'client "default"' in (await stack.chat("auto")).json()["error"]["message"]
