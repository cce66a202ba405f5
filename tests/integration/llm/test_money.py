"""Budgets and rate limits, on real PostgreSQL and Valkey."""

import asyncio
import shutil
from collections import Counter
from decimal import Decimal

import asyncpg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from shunter.base.cancellation import stop
from shunter.base.errors import SetupError
from shunter.bus.subjects import LaneId
from shunter.llm.money.ledger import Ledger, Reservation, this_month
from shunter.llm.money.table import LEDGER, MIGRATIONS
from shunter.stores.database import Database
from shunter.testing import REFERENCE_TASK, Gate, Reply, ScriptedModel, reference_model
from shunter_schemas import LlmFailed, LlmQueued, LlmRetrying, LlmStarted
from tests.support.scripts import simple
from tests.support.stack import PRICED, refusal, said
from tests.support.waiting import until


async def costs(stack, **params):
    return (await stack.http.get("/v1/costs", params=params)).json()


async def test_of_ten_calls_of_30_cents_on_two_replicas_a_dollar_runs_three(paid):
    model = simple(Reply("Hi.", gate=(gate := Gate())))
    stack = await paid(model, monthly_budget_usd=1)
    await stack.start("llm")
    calls = [stack.chat("auto") for _ in range(10)]
    await stack.seen(LlmFailed, count=7)
    assert (await costs(stack))["reserved_usd"] == 0.9
    gate.open()

    responses = await asyncio.gather(*calls)
    assert Counter(response.status_code for response in responses) == {200: 3, 402: 7}
    assert len(model.prompts) == 3
    message = refusal(next(response for response in responses if response.is_error))[1]
    assert "may cost $0.30" in message
    assert "$0.10 left of its monthly budget of $1.00" in message
    month = await costs(stack)
    assert (month["spent_usd"], month["reserved_usd"], month["remaining_usd"]) == (0.009, 0, 0.991)


async def test_what_a_call_leaves_of_its_reservation_is_free_for_the_very_next(paid):
    stack = await paid(simple("Hi."), monthly_budget_usd="0.33")
    statuses = [(await stack.chat("auto")).status_code for _ in range(12)]
    assert statuses == [200] * 11 + [402]


async def test_costs_are_broken_down_and_agree_with_the_task_and_the_ai_log(paid, with_ailog):
    stack = await paid(reference_model())
    id = (await stack.task(REFERENCE_TASK, project="app"))[0].subject
    stack.http.headers["X-Shunter-Agent"] = "aider"
    said(await stack.chat("auto"))
    month = await costs(stack)

    def calls(by):
        return {item["name"]: item["calls"] for item in month[by]}

    assert calls("by_agent") == {"triage": 1, "planner": 2, "executor": 9, "aider": 1}
    assert (calls("by_model"), calls("by_project")) == ({"scripted": 13}, {"app": 12, None: 1})
    (day,) = month["by_day"]
    assert (day["day"][:7], day["calls"], day["cost_usd"]) == (
        month["month"],
        13,
        month["spent_usd"],
    )
    assert calls("by_task") == {id: 12, None: 1}
    in_log = sum(row["cost_usd"] for row in await stack.rows(id, 12))
    task = (await stack.http.get(f"/v1/tasks/{id}")).json()
    assert month["by_task"][0]["cost_usd"] == task["cost_usd"] == pytest.approx(in_log)


async def test_a_new_month_has_a_new_budget(paid, postgres_url):
    stack = await paid(simple("Hi."), monthly_budget_usd="0.30")
    assert [(await stack.chat("auto")).status_code for _ in range(2)] == [200, 402]
    connection = await asyncpg.connect(postgres_url)
    await connection.execute("UPDATE ledger SET month = '2020-01'")
    await connection.close()
    assert said(await stack.chat("auto")) == "Hi."
    assert (await costs(stack, month="2020-01"))["spent_usd"] == 0.003
    assert (await stack.http.get("/v1/costs?month=May")).status_code == 422


@pytest.mark.parametrize(
    ("settings", "priority", "kind", "fix"),
    [
        (
            {"monthly_budget_usd": 0.2, "require_approval": []},
            "foreground",
            "over_budget",
            "monthly_budget",
        ),
        ({"auto_reject_threshold_usd": 0.2}, "background", "refused", "auto_reject_threshold"),
    ],
)
async def test_a_task_that_may_not_spend_fails_clearly_before_any_request(
    paid, settings, priority, kind, fix
):
    stack = await paid(model := simple("Hi."), **settings)
    failure = (await stack.task(priority=priority)).closing.failure
    assert (failure.kind, len(model.prompts)) == (kind, 0)
    assert f"Raise settings.{fix}_usd" in failure.message


async def test_a_cloud_model_of_unknown_price_is_not_called(stack):
    with (model := simple("Hi.")).serve() as url:
        models = {"new": {"id": "openai/new", "api_base": url}}
        await stack.serve_models(models=models, tiers={"cloud_reasoning": "new"})
        assert "Set models.new.usd_per_million_input" in refusal(await stack.chat("auto"))[1]
    assert len(model.prompts) == 0


async def test_an_attempt_lost_in_a_crash_is_charged_its_worst_case_as_estimated(paid):
    stack = await paid(simple(Reply("Hi.", gate=(gate := Gate())), "Hi."))
    call = stack.chat("auto")
    await until(lambda: gate.held)
    await stack.stop("llm")
    await stack.start("llm")
    assert said(await call) == "Hi."
    month = await costs(stack)
    assert (month["spent_usd"], month["estimated_usd"], month["reserved_usd"]) == (0.303, 0.3, 0)
    assert (await stack.history()).one(LlmRetrying).cost_estimated


async def test_a_cancel_settles_the_reservation(paid):
    stack = await paid(simple(Reply("Hi.", gate=(gate := Gate()))))
    call = stack.chat("auto")
    await until(lambda: gate.held)
    await stop(call)
    await stack.seen(LlmFailed)
    month = await costs(stack)
    assert (month["estimated_usd"], month["reserved_usd"]) == (0.3, 0)


async def test_a_reservation_whose_attempt_never_began_is_swept_away(stack, paid, postgres_url):
    stack.tune(ledger_sweep=0.1)
    stack = await paid(simple("Hi."))
    await stack.stop("llm")
    id = await stack.submit()
    ledger = Ledger(stack.log, database := Database(postgres_url, MIGRATIONS))
    lane = LaneId("default", id, "triage-call-1")
    await ledger.reserve(Reservation(lane, 2, "m", "triage", None, Decimal(7)), Decimal(50))
    await stack.start("llm")
    await stack.finished(id)

    async def swept():
        async with database.transaction() as connection:
            return not (await connection.execute(LEDGER.select().filter_by(attempt=2))).all()

    await until(swept)
    await database.close()


async def test_while_the_ledger_is_down_paid_calls_wait_and_say_why(paid, postgres_server):
    stack = await paid(model := simple("Hi."))
    postgres_server.stop()
    try:
        call = stack.chat("auto")
        await stack.seen(LlmQueued)
        assert ((await stack.history()).one(LlmQueued).cause, len(model.prompts)) == (
            "ledger_down",
            0,
        )
        assert (await stack.http.get("/v1/costs")).status_code == 503
    finally:
        postgres_server.start()
    assert said(await call) == "Hi."


async def test_the_migrations_give_the_table(postgres_url):
    def differences(connection):
        context = MigrationContext.configure(connection, opts={"version_table": "ledger_version"})
        return compare_metadata(context, LEDGER.metadata)

    async with (database := Database(postgres_url, MIGRATIONS)).transaction() as connection:
        assert await connection.run_sync(differences) == []
    await database.close()


async def test_money_spent_before_days_were_recorded_still_counts(paid, postgres_url, tmp_path):
    old = shutil.copytree(MIGRATIONS, tmp_path / "old", ignore=shutil.ignore_patterns("v[3-9]*"))
    key = {"client": "default", "task": "old", "call": "c", "attempt": 1, "month": this_month()}
    row = {"model": "m", "agent": "triage", "usd": 7, "settled": True, "estimated": False}
    async with (database := Database(postgres_url, old)).transaction() as connection:
        await connection.execute(LEDGER.insert().values(key | row))
    await database.close()
    stack = await paid(simple("Hi."))
    await stack.chat("auto")
    found = await costs(stack)
    assert found["spent_usd"] > 7
    assert [bool(each["day"]) for each in found["by_day"]] == [False, True]


@pytest.mark.parametrize(
    ("options", "fix"), [(PRICED, "postgres"), ({"requests_per_minute": 1}, "redis")]
)
async def test_a_worker_that_lacks_a_server_does_not_start(stack, options, fix):
    stack.use(simple("Hi."), **options)
    with pytest.raises(SetupError, match=f"Set {fix}_url"):
        await stack.start("llm")


@pytest.mark.slow
async def test_replicas_share_a_rate_limit_and_wait_while_redis_is_down(stack, redis_server):
    stack.tune(rate_limit_window=1)
    stack.use(ScriptedModel().when("", "Hi."), requests_per_minute=2)
    await stack.serve_models(redis_url=redis_server.url)
    await stack.start("llm")
    assert set(map(said, await asyncio.gather(*(stack.chat("auto") for _ in range(5))))) == {"Hi."}
    history = await stack.history()
    asked = min(each.time for each in history)  # Two replicas record in no common order.
    starts = sorted(each.time for each in history if isinstance(each.data, LlmStarted))
    assert [(starts[n] - asked).total_seconds() >= n // 2 for n in range(5)] == [True] * 5
    assert "limit of 2 requests a minute" in history.of(LlmQueued)[0].reason

    redis_server.kill()
    call = stack.chat("auto")
    await stack.seen(LlmQueued, count=len(history.of(LlmQueued)) + 1)
    redis_server.start()
    assert said(await call) == "Hi."


@pytest.mark.parametrize("usage", [(0, 0), (10, 0), (-5, 1)])
async def test_a_reply_whose_usage_cannot_be_true_is_charged_its_worst_case(paid, usage):
    stack = await paid(simple(Reply("Hi.", usage=usage)), monthly_budget_usd=1)

    statuses = [(await stack.chat("auto")).status_code for _ in range(4)]

    assert statuses == [200, 200, 200, 402]
    assert (await costs(stack))["estimated_usd"] == 0.9


async def test_the_calls_of_a_gateway_that_has_died_are_dropped_and_not_paid_for(
    stack, postgres_url
):
    model = simple(Reply("Hi.", gate=Gate()))
    stack.use(model, **PRICED, slots=1)
    stack.configure(postgres_url=postgres_url, takeover_seconds=3)
    await stack.run()
    calls = [stack.chat("auto") for _ in range(5)]
    await stack.seen(LlmQueued, count=4)
    await asyncio.sleep(2 * stack.config.takeover_seconds)  # A living gateway renews their leases.
    assert (await stack.history()).of(LlmFailed) == []

    await stack.http.app.state.link.log.nc.close()  # So it can cancel nothing.
    await stack.seen(LlmFailed, count=5)

    assert len(model.prompts) == 1
    assert {each.failure.kind for each in (await stack.history()).of(LlmFailed)} == {"cancelled"}
    await stop(*calls)
