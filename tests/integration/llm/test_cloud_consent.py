"""The cloud needs consent."""

import pytest

from shunter.cli.progress import Progress
from shunter.testing import ScriptedModel, error, goals, triage
from shunter_schemas import ApprovalDeferred, ApprovalRequested, LlmStarted
from tests.support.access import items, ok
from tests.support.scripts import STEPS
from tests.support.stack import refusal, said

FREE = {"usd_per_million_input": 0, "usd_per_million_output": 0}
LONG = "Dear diary. " * 1000


@pytest.fixture
def cloud():
    model = ScriptedModel().when("", triage("simple_query"), schema="triage")
    model.when("", STEPS, schema="plan").when("", "From the cloud.")
    with model.serve() as model.url:
        yield model


@pytest.fixture
def start(stack, cloud):
    async def start(kind="simple_query", tiers=("local_standard", "cloud_reasoning"), **settings):
        """Triage calls everything critical."""
        graph = goals(a=[], b=[]).text.replace("medium", "critical")
        verdict = triage(kind, "critical" if kind == "simple_query" else "simple")
        local = ScriptedModel().when("", verdict, schema="triage").when("", STEPS, schema="plan")
        stack.use(local.when("", graph, schema="decompose").when("", "From home."), context=2000)
        far = {"id": "openai/x", "api_base": cloud.url, **FREE}
        stack.configure(
            models=stack.config.models | {"far": far},
            tiers={tier: "scripted" if tier.startswith("local") else "far" for tier in tiers},
            settings=settings | {"review_complex_goals": False},
        )
        if "local_standard" not in tiers:
            stack.configure(models={"far": far})
        return await stack.run()

    return start


async def test_a_models_word_asks_and_a_rejection_keeps_the_task_at_home(start, cloud):
    stack = await start()
    id = await stack.submit()
    (asked,) = await stack.pending()
    assert (asked["action_type"], asked["details"]["reason"]) == (
        "cloud_use",
        "It is critical work.",
    )

    await ok(stack.answer(asked, "reject"))

    assert (await stack.finished(id)).closing.answer == "From home."
    assert not cloud.prompts


async def test_one_answer_serves_a_whole_task_which_then_says_where_it_went(start, capsys):
    stack = await start("complex_task")
    id = await stack.submit()
    await stack.seen(ApprovalDeferred)
    await ok(stack.answer(*await stack.pending()))

    history = await stack.finished(id)

    assert len(history.of(ApprovalRequested)) == 1
    assert [each.action for each in history.of(LlmStarted) if each.cloud].count("act") == 2
    sent = 'Sent to the cloud, to model "far". It is critical work.'
    progress = Progress(show_answer=False)
    for event in history:
        progress.on(event)
    assert capsys.readouterr().err.count(sent) == 1
    await stack.http.get((await stack.http.post("/v1/sign-in-links")).json()["path"])
    card = await stack.http.get(f"/ui/@default/tasks/{id}/card")
    assert sent.replace('"', "&#34;") in card.text


async def test_a_prompt_that_is_too_long_fails_without_consent_and_says_why(start, cloud):
    stack = await start()
    id = await stack.submit(LONG * 2)
    await ok(stack.answer(*await stack.pending(), "reject"))

    assert "would need your consent" in (await stack.finished(id)).closing.failure.message
    assert not cloud.prompts


async def test_an_answer_stands_for_its_project_or_for_the_tasks_without_one(start):
    stack = await start()
    for project, decision, answer in (
        (None, "approve", "From the cloud."),
        ("app", "reject", "From home."),
    ):
        first = await stack.submit(project=project)
        await ok(stack.answer(*await stack.pending(), decision, always=True))
        await stack.finished(first)
        later = await stack.task(project=project)
        assert (later.closing.answer, later.of(ApprovalRequested)) == (answer, [])

    settings = await items(stack.http, "/v1/settings?project=app")
    assert [each["value"] for each in settings if each["key"] == "cloud_consent"] == ["refused"]
    await ok(stack.http.patch("/v1/settings", json={"cloud": "never"}))
    assert (await stack.task()).closing.answer == "From home."


@pytest.mark.parametrize(
    "consent", [{"cloud": "allow"}, {"model_preference": "quality"}, {"tiers": ["cloud_reasoning"]}]
)
async def test_some_settings_are_consent_already(start, consent):
    stack = await start(**consent)
    assert (await stack.task()).closing.answer == "From the cloud."


async def test_an_outside_call_goes_to_the_cloud_only_by_name_or_if_that_is_allowed(start):
    stack = await start()
    assert said(await stack.chat("auto", LONG[:9000])) == "From home."
    assert said(await stack.chat("far")) == "From the cloud."

    await ok(stack.http.patch("/v1/settings", json={"cloud": "allow"}))
    assert said(await stack.chat("auto", LONG[:9000])) == "From the cloud."

    await ok(stack.http.patch("/v1/settings", json={"cloud": "never"}))
    for name in ("far", "cloud_reasoning"):
        status, message = refusal(await stack.chat(name))
        assert (status, '"cloud" is "never"' in message) == (400, True)


async def test_an_earlier_failure_makes_no_call_ask_that_works_locally(stack, cloud):
    local = ScriptedModel().when("", triage("complex_task"), schema="triage")
    local.when("", goals(a=[]), schema="decompose")
    stack.use(local.when("", error(400), "From home."))
    stack.configure(
        models=stack.config.models | {"far": {"id": "openai/x", "api_base": cloud.url, **FREE}},
        tiers={"local_standard": "scripted", "cloud_reasoning": "far"},
        settings={"escalate_after_failures": 1},
    )
    await stack.run()

    history = await stack.task()

    assert (history.closing.answer, history.of(ApprovalRequested)) == ("From home.", [])
