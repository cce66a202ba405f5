import asyncio
import shlex

import pytest

from shunter.repository.mirror import Mirror
from shunter.testing import Gate, Reply, ScriptedModel, call, goals
from shunter_schemas import (
    CodingCompleted,
    CodingFailed,
    CodingQueued,
    CodingRequested,
    CodingRetrying,
    CodingStarted,
    LlmQueued,
    TaskCancelled,
)
from tests.support.coding import (
    ASK_THE_MODEL,
    BROKEN,
    CHANGE,
    FIX,
    FIXED,
    commit,
    fingerprint,
    for_agents,
    git,
    heard,
    output,
    push,
    said,
)
from tests.support.scripts import STEPS, direct, doing, in_goal, planned, results
from tests.support.waiting import until

pytestmark = pytest.mark.slow


def codes(history):
    return [(each.agent, each.failure.code) for each in history.of(CodingRetrying)]


async def cleared(stack, tmp_path):
    await until(lambda: not list((tmp_path / "data" / "workspaces").iterdir()))
    return [branch.name for branch in await Mirror(stack.config, "app").branches("")]


async def test_a_change_waits_for_approval_and_ends_as_a_verified_branch(
    coding, script, repository, tmp_path
):
    before = fingerprint(repository)
    agent = script(f"{FIX}; python -m unittest; mkdir docs; echo Bees > 'docs/včely 🐝.md'")
    stack = await coding({"fixer": agent}, settings={"require_approval": ["code_change"]})
    id = await stack.submit(project="app")
    (approval,) = await stack.pending()
    assert (approval["action_type"], approval["reversible"]) == ("code_change", True)
    assert not (await stack.history(id)).of(CodingRequested)
    await stack.answer(approval)
    done = (await stack.finished(id)).one(CodingCompleted)

    artifacts = (await stack.http.get(f"/v1/tasks/{id}")).json()["artifacts"]
    branch, diff, *files, verification = artifacts
    assert (branch["kind"], branch["name"][:-8]) == ("branch", "shunter/fix-the-failing-test-")
    assert git(branch["url"], "show", f"{branch['name']}:calc.py") == FIXED.strip()
    assert git(branch["url"], "rev-parse", f"{branch['name']}^") == git(
        repository, "rev-parse", "@"
    )
    assert "+    return a + b" in diff["text"]
    assert [file["name"] for file in files] == ["calc.py", "docs/včely 🐝.md"]
    assert (verification["title"], verification["text"][-2:]) == ("python -m unittest", "OK")
    assert fingerprint(repository) == before
    assert await cleared(stack, tmp_path) == [done.branch]
    decompose = next(prompt for prompt in stack.model.prompts if prompt.schema == "decompose")
    assert "fixer (free; can write code, run tests)" in decompose.text


async def test_an_agent_that_exits_0_having_changed_nothing_fails_over(coding, script, tmp_path):
    agents = {
        "idle": script("echo All done.; exit 0"),
        "wrong": script("echo 'x = 1' >> calc.py; touch leftover"),
        "absent": {"kind": "aider", "command": "no-such-program"},
        "right": script(f"cat; ls; {FIX}; exit 3"),
    }
    stack = await coding(agents)
    history = await stack.task(project="app")

    assert codes(history) == [
        ("idle", "no_change"),
        ("wrong", "verify_failed"),
        ("absent", "not_ready"),
    ]
    done = history.one(CodingCompleted)
    assert (done.agent, done.attempt, done.files) == ("right", 3, ("calc.py",))
    assert "x = 1" not in done.diff
    told = said(history, attempt=3)
    assert "After the change, `python -m unittest` exits with 1" in told
    assert "leftover" not in told
    assert output(history, "baseline").count(("command", "python -m unittest")) == 1
    assert await cleared(stack, tmp_path) == [done.branch]


async def test_the_goal_hears_why_each_agent_failed(coding, script):
    stack = await coding({"one": script("echo No idea."), "two": script("exit 9")})
    await stack.task(project="app")
    (result,) = results(stack.model)
    assert "one: It changed nothing.\nIt last said:\nNo idea." in result
    assert "two: It changed nothing. It exited with 9." in result


@pytest.mark.parametrize(
    ("table", "cause", "agents_tried"),
    [
        ({"verify": "pytezt -q"}, "pytezt: not found", 0),
        ({"verify": "python -m pytezt"}, "No module named pytezt", 0),
        ({"verify": "sleep 60", "verify_timeout": "0.2s"}, "projects.app.verify_timeout", 0),
        ({"toolchains": ["/no/such/folder"]}, "There is no folder /no/such/folder", 0),
        ({"verify": "python -c 'import no_such_library'"}, "before the change too", 1),
    ],
)
async def test_a_broken_environment_is_reported_as_that(coding, script, table, cause, agents_tried):
    agents = {name: script(f"echo Working; {FIX}") for name in ("one", "two")}
    history = await (await coding(agents, project=table)).task(project="app")
    failure = history.one(CodingFailed).failure
    assert (failure.kind, codes(history)) == ("broken_environment", [])
    assert cause in failure.message
    assert said(history).count("Working") == agents_tried


@pytest.mark.parametrize(
    "verify",
    [
        "echo \"WARNING: No module named 'ujson'\"; test -e src/cli.py",
        "python -m src.cli",
        "python -c 'import src.cli'",
    ],
)
async def test_neither_a_warning_nor_a_module_still_to_be_written_is_a_broken_environment(
    coding, script, verify
):
    agents = {"wrong": script(FIX), "right": script("touch src/cli.py")}
    history = await (await coding(agents, project={"verify": verify})).task(project="app")
    assert history.one(CodingCompleted).agent == "right"


async def test_a_blank_verify_replaces_nothing_and_an_absent_agent_blocks_nobody(coding, script):
    model = doing(call("change_code", instructions="Fix it.", verify=" "))
    agents = {"claude-code": {"command": "no-such-program"}, "aider": script(FIX)}
    stack = await coding(agents, model, settings={"coding_preference": "quality"})
    done = (await stack.task(project="app")).one(CodingCompleted)
    assert (done.agent, done.verification.command) == ("aider", "python -m unittest")


async def test_without_a_verify_command_the_result_says_so(coding, script, repository):
    (repository / "draft.txt").write_text("Not committed.")
    agents = {"quitter": script(f"{FIX}; exit 1"), "fixer": script(FIX)}
    stack = await coding(agents, direct().when("", CHANGE, "Done."), project={"verify": None})
    history = await stack.task(project="app")
    assert codes(history) == [("quitter", "error")]
    (result,) = results(stack.model)
    assert "Not verified" in result
    assert "your uncommitted work, which is not on the branch" in result


async def test_a_command_to_change_code_may_read_first(coding, script):
    verdict = {"kind": "direct_command", "complexity": "simple", "language": "English"}
    model = ScriptedModel().when("", verdict | {"topic": "code_change"}, schema="triage")
    model.when("", goals(a=[]), schema="decompose").when("", STEPS, schema="plan")
    model.when("", call("read_file", path="calc.py"), CHANGE, "Done.")
    history = await (await coding({"fixer": script(FIX)}, model)).task(project="app")
    assert history.one(CodingCompleted).files == ("calc.py",)


async def test_nobody_is_asked_about_an_agent_that_the_model_made_up(coding, script):
    model = doing(call("change_code", instructions="Fix it.", agent="my_agent"))
    stack = await coding(
        {"fixer": script(FIX)}, model, settings={"require_approval": ["code_change"]}
    )
    await stack.task(project="app")
    assert "'my_agent' is not one of ['auto', 'fixer']" in results(model)[0]


async def test_verify_gets_the_commit_and_not_the_agents_folder(coding, script, repository):
    commit(repository, **{".gitignore": "ready\n"})
    stack = await coding(
        {"sly": script(f"{FIX}; touch ready")}, project={"verify": "test -e ready"}
    )
    assert codes(await stack.task(project="app")) == [("sly", "verify_failed")]


async def test_an_edit_and_users_text_reach_the_agent_as_they_are(coding, script):
    agent = script(f'cat; printf "%s\\n" "$@"; {FIX}')
    stack = await coding({"echo": agent}, settings={"require_approval": ["code_change"]})
    id = await stack.submit(project="app")
    text = "--help; $(touch pwned) `id` '\" {{ files }} {token}"
    files = ["./calc.py", "--yes", "../x", "new.py"]
    arguments = {"instructions": text, "files": files, "verify": "grep -q 'a + b' calc.py"}
    await stack.answer((await stack.pending())[0], "edit", arguments=arguments)
    history = await stack.finished(id)
    lines = said(history).split("\n")
    assert text in lines
    assert [line for line in lines if line.startswith("--file=")] == ["--file=calc.py"]
    done = history.one(CodingCompleted)
    assert done.files == ("calc.py",)
    assert shlex.split(done.verification.command)[-1] == arguments["verify"]
    assert git(done.repository, "log", "-1", "--format=%s", done.branch) == text
    assert "The user edited this call" in results(stack.model)[0]


OBEY = 'read -r _; read -r _; read -r order; eval "$order"'


def goals_that(graph, **orders):
    """Each goal makes its calls in turn. A string is a command for the agent."""
    model = planned(**graph)
    for goal, calls in orders.items():
        turns = [call("change_code", instructions=c) if isinstance(c, str) else c for c in calls]
        model.when(in_goal(goal), *turns, lambda prompt: prompt.last)
    return model


async def test_a_goal_reads_and_builds_on_the_branches_of_all_that_it_depends_on(coding, script):
    model = goals_that(
        {"a": [], "b": [], "c": ["a"], "d": ["b", "c"]},
        a=["echo A > a.txt"],
        b=["echo B > b.txt", "cat b.txt b.txt > bb.txt"],
        c=[call("read_file", path="a.txt")],
        d=["cat a.txt bb.txt > d.txt"],
    )
    stack = await coding(
        {"obedient": script(OBEY, max_instances=2)}, model, project={"verify": "true"}
    )
    history = await stack.task(project="app")
    assert history.closing.goals[2].detail == "A\n"
    last = history.of(CodingCompleted)[-1]
    assert last.files == ("d.txt",)
    assert git(last.repository, "show", f"{last.branch}:d.txt") == "A\nB\nB"


async def test_dependencies_that_conflict_are_named(coding, script):
    model = goals_that(
        {"a": [], "b": [], "c": ["a", "b"]}, a=["echo A > x"], b=["echo B > x"], c=["touch y"]
    )
    stack = await coding({"obedient": script(OBEY)}, model, project={"verify": "true"})
    history = await stack.task(project="app")
    failure, closing = history.of(CodingFailed)[0].failure, history.closing
    assert "conflict in x. Make one goal depend on the other." in failure.message
    assert closing.not_done[-1].startswith("The changes stay on several branches.")
    assert [each.kind for each in closing.artifacts].count("branch") == 2


async def test_pushing_has_an_approval_of_its_own(coding, script, repository):
    model = doing(CHANGE, call("push_branch", branch="main"), push)
    stack = await coding({"fixer": script(FIX)}, model, settings={"require_approval": ["git_push"]})
    await stack.submit(project="app", task_id="t1")
    (approval,) = await stack.pending()
    branch = (await stack.history("t1")).one(CodingCompleted).branch
    assert (approval["action_type"], approval["details"]["arguments"]["branch"]) == (
        "git_push",
        branch,
    )
    assert git(repository, "branch", "--list", "shunter/*") == ""
    await stack.answer(approval)
    await stack.finished("t1")
    assert 'There is no branch "main"' in results(model)[1]
    assert git(repository, "show", f"{branch}:calc.py") == FIXED.strip()
    assert (repository / "calc.py").read_text() == BROKEN


async def test_a_folder_that_is_no_repositorys_top_gets_no_change_code(coding, script, repository):
    stack = await coding({"fixer": script(FIX)}, doing(), project={"path": repository / "src"})
    await stack.task(project="app")
    prompt = next(prompt for prompt in stack.model.prompts if prompt.tools)
    assert "change_code" not in prompt.tools
    assert "not the top of a git repository" in prompt.text


@pytest.mark.parametrize(
    ("limit", "instances", "settings", "options"),
    [
        ("agents.asker.max_instances", 1, {}, {}),
        ("max_coding_jobs", 5, {"max_coding_jobs": 1}, {}),
        ("gpus.main.max_coding_jobs", 5, {}, {"gpu": "main", "slots": 4}),
    ],
)
async def test_a_job_over_a_limit_waits_also_on_another_replica(
    stack, coding, script, limit, instances, settings, options
):
    stack.configure(gpus={"main": {"vram_gb": 24}})
    agent = script(f"{ASK_THE_MODEL}; {FIX}", max_instances=instances)
    model = for_agents(Reply("Yes.", gate=(gate := Gate())))
    await coding({"asker": agent}, model, settings=settings, options=options)
    await stack.start("coding")
    ids = [await stack.submit(project="app") for _ in range(3)]
    await stack.seen(CodingQueued, count=2)
    views = [(await stack.http.get(f"/v1/tasks/{id}")).json() for id in ids]
    assert [view["waiting_for"] for view in views].count(f"{limit} allows 1 at a time.") == 2
    gate.open()
    await asyncio.gather(*map(stack.finished, ids))
    types = [
        t for t in (await stack.history()).types if t in ("coding.started", "coding.completed")
    ]
    assert types == ["coding.started", "coding.completed"] * 3


async def test_a_cancel_frees_the_slot_of_a_running_job_and_the_place_of_a_waiting_one(
    coding, script, tmp_path
):
    model = for_agents(Reply("Never.", gate=(gate := Gate())), "Yes.")
    stack = await coding({"asker": script(f"echo Asking; {ASK_THE_MODEL}; {FIX}")}, model)
    await heard(stack, running := await stack.submit(project="app"), "Asking")
    await until(lambda: gate.held)
    waiting, last = [await stack.submit(project="app") for _ in range(2)]
    await stack.seen(CodingQueued, count=2)
    for id in (waiting, running):
        await stack.http.post(f"/v1/tasks/{id}/cancel")
        history = await stack.finished(id)
        assert isinstance(history.closing, TaskCancelled)
        assert history.one(CodingFailed).failure.kind == "cancelled"
    assert "Asking" in said(history)
    await until(lambda: not gate.held)
    done = (await stack.finished(last)).one(CodingCompleted)
    assert await cleared(stack, tmp_path) == [done.branch]


async def test_the_deadline_leaves_out_the_time_in_the_gpus_queue(stack, coding, script):
    model = for_agents(lambda prompt: Reply("Mine.", gate=gate) if "Hog" in prompt.text else "Yes.")
    agent = script(f"{ASK_THE_MODEL}; {FIX}", model="local", deadline="3s")
    gate = Gate()
    stack.use(model)
    local = stack.config.models["scripted"].model_dump(exclude_unset=True) | {"gpu": "main"}
    stack.configure(gpus={"main": {"vram_gb": 24}})
    await coding({"asker": agent}, model, models={"local": local | {"slots": 1}})
    stack.chat("local", "Hog. Make this change to the repository")
    await until(lambda: gate.held)
    id = await stack.submit(project="app")
    await stack.seen(LlmQueued, id)
    await asyncio.sleep(3.6)  # The deadline must pass, and nothing may come of it.
    gate.open()
    assert (await stack.finished(id)).one(CodingCompleted).attempt == 1


async def test_a_job_whose_worker_stops_begins_again_with_the_same_agent(coding, script, tmp_path):
    model = for_agents(Reply("Never.", gate=(gate := Gate())), "Yes.")
    agent = script(f"echo more >> notes.txt; {ASK_THE_MODEL}; {FIX}")
    stack = await coding({"asker": agent}, model)
    id = await stack.submit(project="app")
    await until(lambda: gate.held)
    await stack.stop("coding")
    await stack.start("coding")
    history = await stack.finished(id)
    assert history.one(CodingRetrying).failure.kind == "interrupted"
    assert [claim.agent for claim in history.of(CodingStarted)] == ["asker", "asker"]
    assert (done := history.one(CodingCompleted)).diff.count("+more") == 1
    assert await cleared(stack, tmp_path) == [done.branch]


async def test_a_flood_of_output_is_bounded(coding, script):
    stack = await coding({"loud": script(f"seq 200000; head -c 9000000 /dev/zero; {FIX}")})
    history = await stack.task(project="app")
    assert said(history).endswith("9999\nThere is more output in this step, which is not kept.")
    assert history.one(CodingCompleted).verification.passed


async def test_any_acp_agent_is_told_the_endpoint_and_its_crash_is_a_failure(coding, script):
    agent = script('echo "$1 $MODEL" >&2; exit 1', kind="acp", args=["{endpoint}"])
    history = await (await coding({"own": agent | {"env": {"MODEL": "{model}"}}})).task(
        project="app"
    )
    assert "http://127.0.0.1:41717 scripted" in said(history)
    assert codes(history) == [("own", "error")]
