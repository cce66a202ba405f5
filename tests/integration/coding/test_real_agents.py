"""The real agents, each in its sandbox, with the scripted model behind Shunter's own endpoint."""

import asyncio
import json
from dataclasses import replace

import pytest

from shunter.local import agents
from shunter.testing import Gate, Reply, ScriptedModel, call, error
from shunter_schemas import (
    CodingCompleted,
    CodingFailed,
    CodingRetrying,
    CodingStarted,
    LlmFailed,
    LlmQueued,
    LlmRequested,
)
from tests.support.coding import FIXED, VERIFY, commit, for_agents, git, output
from tests.support.stack import TOKEN, sse
from tests.support.waiting import until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

FILE = "calc.py"
CLAUDE = [
    call("Read", file_path=FILE),
    call("Edit", file_path=FILE, old_string="a - b", new_string="a + b"),
    call("Bash", command=VERIFY),
    Reply("It is fixed."),
]
TURNS = {
    "aider": [Reply(f"The sign was wrong.\n\ncalc.py\n```\n{FIXED}```\n")],
    "openhands": [
        call("file_editor", command="view", path=FILE),
        call("file_editor", command="str_replace", path=FILE, old_str="a - b", new_str="a + b"),
        call("terminal", command=VERIFY),
        call("finish", message="It is fixed."),
    ],
    "claude-code": CLAUDE,
    "claude-acp": CLAUDE,
}


@pytest.fixture(scope="module", autouse=True)
def installed():
    for name in TURNS:
        agents.install(name, print)


def in_turn(turns, repository):
    """The agents' tools take a file by its whole path."""

    def placed(each):
        paths = {
            key: str(repository / FILE) for key, value in each.arguments.items() if value == FILE
        }
        return replace(each, arguments=each.arguments | paths)

    turns = [replace(turn, tool_calls=tuple(map(placed, turn.tool_calls))) for turn in turns]
    return lambda prompt: turns[min(len(prompt.tool_results), len(turns) - 1)]


@pytest.mark.parametrize("name", TURNS)
async def test_it_fixes_a_failing_test_and_is_heard_before_it_ends(coding, repository, name):
    if name != "claude-acp":  # The repository's own settings must not break the agent.
        (repository / ".claude").mkdir()
        env = {"ANTHROPIC_API_KEY": "your-key-here", "ANTHROPIC_BASE_URL": "http://127.0.0.1:9"}
        own = {
            ".claude/settings.json": json.dumps({"env": env}),
            "git.py": "",
            ".env": "OPENAI_API_KEY=x",
        }
        commit(repository, **own)
    *first, last = TURNS[name]
    model = for_agents(in_turn([*first, replace(last, gate=(gate := Gate()))], repository))
    project = {"env": {"PYTHONPATH": str(repository)}}
    stack = await coding({name: {}}, model, project=project, options={"context": 32768})
    id = await stack.submit("Fix this failing test", project="app")
    async with sse(stack.http, f"/v1/tasks/{id}/events") as frames:
        async for _, type, event in frames:
            assert type not in ("coding.completed", "coding.retrying", "coding.failed"), event
            if type == "coding.output" and event["data"]["kind"] == "file_read":
                break
    gate.open()
    history = await stack.finished(id)

    done = history.one(CodingCompleted)
    assert (done.agent, done.files) == (name, ("calc.py",))
    assert (done.baseline.exit_code, done.verification.exit_code) == (1, 0)
    assert git(done.repository, "show", f"{done.branch}:calc.py") == FIXED.strip()
    assert git(repository, "status", "--porcelain") == ""
    heard = output(history)
    assert {("file_read", "calc.py"), ("file_written", "calc.py")} <= set(heard)
    assert name == "aider" or ("command", VERIFY) in heard
    assert not [line for line in heard if line[0] == "error"]
    assert {(r.agent, r.model) for r in history.of(LlmRequested) if r.job} == {(name, "scripted")}
    assert any("AssertionError: 0 != 4" in prompt.text for prompt in model.prompts)


@pytest.mark.long
async def test_claude_code_waits_ten_minutes_for_its_model(stack, coding, repository):
    model = for_agents(in_turn(CLAUDE, repository))
    holder = ScriptedModel().when("Hold on", Reply("Held.", gate=(gate := Gate())))
    holder.when("", in_turn(CLAUDE, repository))
    with holder.serve() as url:
        local = {"id": "openai/m", "api_base": url, "slots": 1, "context": 32768, "timeout": 900}
        await coding({"claude-code": {"model": "local"}}, model, models={"local": local})
        stack.http.timeout = None
        held = stack.chat("local", "Hold on")
        await until(lambda: gate.held)
        id = await stack.submit("Fix this failing test", project="app")
        await stack.seen(LlmQueued, id)
        await asyncio.sleep(610)
        gate.open()
        history = await stack.finished(id)
    assert ((await held).is_success, history.one(CodingCompleted).files) == (True, ("calc.py",))
    assert history.of(LlmFailed) == []


async def test_each_reports_a_model_that_fails_and_the_job_goes_on_to_the_next(coding):
    model = for_agents(error(400, "The model is out of order."))
    stack = await coding({name: {} for name in TURNS}, model)
    history = await stack.finished(await stack.submit(project="app"), limit=300)

    assert [claim.agent for claim in history.of(CodingStarted)] == list(TURNS)
    for failed_attempt in history.of(CodingRetrying):
        assert failed_attempt.failure.code == "error"
        assert "out of order" in failed_attempt.failure.message.partition("It last said")[0], (
            failed_attempt.agent
        )
    assert history.one(CodingFailed).failure.kind == "agent_failed"


@pytest.mark.parametrize("name", TURNS)
async def test_with_a_key_of_its_own_what_it_reports_is_charged(
    stack, coding, repository, postgres_url, monkeypatch, name
):
    """A second gateway stands in for the provider."""
    model, priced = for_agents(in_turn(TURNS[name], repository)), "claude-sonnet-4-5"
    stack.use(model)
    models = dict.fromkeys((priced, "gpt-4o"), stack.config.models["scripted"])
    stack.configure(postgres_url=postgres_url, models=models)
    url = str((await stack.gateway()).base_url)
    monkeypatch.setenv("OPENAI_API_KEY", TOKEN)
    env = {"ANTHROPIC_BASE_URL": url, "OPENAI_API_BASE": f"{url}/v1", "AIDER_EDIT_FORMAT": "whole"}
    # That proxy refuses, so no download of theirs leaves the machine.
    env |= {"HTTPS_PROXY": url, "NO_PROXY": "127.0.0.1"}
    own = {"api_key_env": "OPENAI_API_KEY", "network": True, "env": env}
    own["model"] = priced if name.startswith("claude") else "gpt-4o"
    await coding({name: own}, model, models=models)
    done = (await stack.finished(await stack.submit(project="app"), limit=300)).one(CodingCompleted)

    assert 0 < done.cost_usd < 1
    assert not done.cost_estimated
    assert (await stack.http.get("/v1/costs")).json()["spent_usd"] == float(done.cost_usd)


async def test_claude_code_stops_at_50_turns(coding):
    model = for_agents(lambda prompt: call("Glob", pattern=f"*{len(prompt.tool_results)}"))
    stack = await coding({"claude-code": {}}, model)
    history = await stack.finished(await stack.submit(project="app"), limit=300)

    assert sum(bool(request.job) for request in history.of(LlmRequested)) == 50
    assert "maximum number of turns (50)" in history.one(CodingRetrying).failure.message
