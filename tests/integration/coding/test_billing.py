import json

import pytest

from shunter_schemas import CodingCompleted, CodingRetrying, CodingStarted
from tests.support.coding import ASK_THE_MODEL, FIX, for_agents, heard, said
from tests.support.stack import PRICED
from tests.support.waiting import until

pytestmark = pytest.mark.slow

KEY = "the-agents-own-dummy-key"


@pytest.fixture
def own_key(script, stack, postgres_url, monkeypatch):
    """A script that prints what Claude Code prints at its end, and bills elsewhere."""
    monkeypatch.setenv("OWN_KEY", KEY)
    stack.configure(postgres_url=postgres_url)

    def own_key(text, cost=None, **table):
        result = json.dumps({"type": "result", "is_error": False, "total_cost_usd": cost})
        table = {"kind": "claude-code", "api_key_env": "OWN_KEY", "network": True, **table}
        return script(f"{text}; echo '{result}'", **table)

    return own_key


async def costs(stack):
    found = (await stack.http.get("/v1/costs")).json()
    return found["reserved_usd"], found["spent_usd"], found["estimated_usd"]


async def test_the_cap_is_reserved_first_and_what_the_agent_reports_is_recorded(
    coding, own_key, stack
):
    agent = own_key(f'echo "$ANTHROPIC_API_KEY $*"; {FIX}', cost=0.37, max_usd=3)
    await coding({"claude": agent}, settings={"require_approval": ["cloud_spend"]})
    await stack.start("ailog")
    id = await stack.submit(project="app")
    (approval,) = await stack.pending()
    assert approval["description"].startswith('A job for agent "claude" may cost $3.00')
    assert not (await stack.history(id)).of(CodingStarted)
    await stack.answer(approval)
    history = await stack.finished(id)

    assert history.one(CodingStarted).reserved_usd == 3
    assert "[redacted] --print" in said(history)
    assert "--max-budget-usd=3" in said(history)
    assert await costs(stack) == (0, 0.37, 0)
    assert (await stack.http.get(f"/v1/tasks/{id}")).json()["cost_usd"] == 0.37

    async def listed():
        items = (await stack.http.get("/v1/tasks")).json()["items"]
        return [item["cost_usd"] for item in items if item["state"] == "completed"]

    assert await until(listed) == [0.37]


@pytest.mark.parametrize("how", ["rejected", "monthly_budget", "too_dear"])
async def test_an_agent_that_gets_no_money_never_starts_and_the_next_one_does(
    coding, own_key, script, how
):
    agents = {"dear": own_key(FIX, max_usd=6, priority=1), "free": script(FIX)}
    asks = ["cloud_spend"] * (how == "rejected")
    settings = {"require_approval": asks, "monthly_budget_usd": 5, "cloud": "allow"}
    stack = await coding(agents, settings=settings)
    priority = "background" if how == "too_dear" else "foreground"
    id = await stack.submit(project="app", priority=priority)
    if asks:
        await stack.answer((await stack.pending())[0], "reject")
    history = await stack.finished(id)
    assert history.one(CodingRetrying).failure.code == how
    assert history.one(CodingStarted).agent == history.one(CodingCompleted).agent == "free"
    assert await costs(stack) == (0, 0, 0)


async def test_a_cancelled_agent_is_charged_its_cap_as_an_estimate(coding, own_key):
    stack = await coding({"slow": own_key("echo Working; sleep 600", max_usd=0.5)})
    await heard(stack, id := await stack.submit(project="app"), "Working")
    assert await costs(stack) == (0.5, 0, 0)
    await stack.http.post(f"/v1/tasks/{id}/cancel")
    await stack.finished(id)
    assert await costs(stack) == (0, 0.5, 0.5)


async def test_a_flat_plan_has_no_cap_and_no_cost(coding, own_key):
    stack = await coding({"claude": own_key(f'echo "$*"; {FIX}', cost=0.8, max_usd=0)})
    history = await stack.task(project="app")
    assert "--max-turns=50" in said(history)
    assert "--max-budget-usd" not in said(history)
    assert (history.one(CodingCompleted).cost_usd, await costs(stack)) == (0, (0, 0, 0))


async def test_an_acp_agent_is_stopped_when_it_reports_more_than_its_cap(coding, own_key):
    # What its client prints for a usage update. The agent's stderr is the client's.
    agent = own_key("""echo '{"cost_usd": 2.5}' >&2; sleep 600""", kind="acp")
    stack = await coding({"dear": agent})
    assert (await stack.task(project="app")).one(CodingRetrying).failure.code == "too_dear"
    assert await costs(stack) == (0, 2.5, 2.5)


async def test_junie_is_started_as_an_acp_agent_with_its_key(coding, own_key):
    stack = await coding({"junie": own_key('echo "$1 $JUNIE_API_KEY" >&2; exit', kind="junie")})
    assert "--acp=true [redacted]" in said(await stack.task(project="app"))


async def test_a_broken_environment_costs_nothing(coding, own_key):
    stack = await coding({"claude": own_key(FIX, cost=1)}, project={"verify": "no-such-command"})
    await stack.task(project="app")
    assert await costs(stack) == (0, 0, 0)


async def test_an_agents_calls_share_the_tasks_budget_approvals_and_log(
    stack, coding, script, with_ailog
):
    stack.use(model := for_agents("Hi."), **PRICED)
    expensive = stack.config.models["scripted"].model_dump(exclude_unset=True)
    settings = {"require_approval": ["cloud_spend"], "approval_threshold_usd": 0.1}
    agent = script(f"{ASK_THE_MODEL}; {FIX}", model="dear")
    await coding({"asker": agent}, model, settings=settings, models={"dear": expensive})
    id = await stack.submit(project="app")
    (approval,) = await stack.pending()
    assert (approval["task"], approval["action_type"]) == (id, "cloud_spend")
    await stack.answer(approval)
    await stack.finished(id)

    (spent,) = (await stack.http.get("/v1/costs")).json()["by_agent"]
    assert (spent["name"], spent["cost_usd"]) == ("asker", 0.003)
    assert [row["content"] for row in await stack.rows(id, 5) if row["model"] == "dear"] == ["Hi."]
