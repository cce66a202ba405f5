"""`Verified` means that the project's own check has passed, and what an agent may not see."""

import stat

import pytest

from shunter.coding import checks
from shunter.repository.mirror import repositories_dir
from shunter.testing import call
from shunter_schemas import ApprovalRequested, CodingCompleted, CodingRetrying, CodingStarted
from tests.support.access import ok
from tests.support.coding import CHANGE, FIX, commit, git, said
from tests.support.scripts import doing, results

pytestmark = pytest.mark.slow
BREAK = "echo 'add = None' > calc.py"


def with_check(verify):
    return doing(call("change_code", instructions="Fix the failing test.", verify=verify))


@pytest.mark.parametrize(
    ("agent", "verify"), [(BREAK, "true"), (BREAK, "true' || true '"), (FIX, "test -e new.txt")]
)
async def test_a_models_check_only_adds_to_the_projects(coding, script, agent, verify):
    stack = await coding({"a": script(agent)}, with_check(verify))

    history = await stack.task(project="app")

    assert history.of(CodingCompleted) == []
    assert history.closing.failure.kind == "incomplete"
    assert "No agent made the change" in history.closing.not_done[0]


async def test_the_limits_of_a_command_hold_for_a_check_and_for_an_agent(coding, script):
    leak = "python -c 'import time; a = bytearray(b\"x\") * (300 << 20); time.sleep(60)'"
    agents = {"greedy": script(leak, priority=1), "fixer": script(FIX)}
    verify = f"grep -q 'a + b' calc.py || {leak}"
    stack = await coding(agents, project={"verify": verify}, commands={"memory_gb": 0.2})

    history = await stack.task(project="app")

    first, told = history.one(CodingRetrying), "It was stopped at the limit of 0.2 GB of memory"
    assert told in first.baseline.output
    assert first.failure.message.startswith(told)
    assert history.one(CodingCompleted).verification.passed


async def test_a_models_check_alone_verifies_nothing(coding, script):
    stack = await coding({"a": script(BREAK)}, with_check("true"), project={"verify": None})
    job = (await stack.task(project="app")).one(CodingCompleted)
    assert job.verdict.startswith("Not verified: the project has no verify command, and only")


async def test_a_change_that_passes_only_with_its_own_tests_says_so(coding, script):
    stack = await coding({"a": script("sed -i 's/, 4)/, 0)/' test_calc.py")})

    history = await stack.task(project="app")

    words = "Not verified: it passes only with its own changes to the tests (test_calc.py)."
    assert history.one(CodingCompleted).verdict == words
    assert words in results(stack.model)[0]
    assert history.closing.answer.endswith(words)
    assert "0 != 4" in said(history, step="old_tests")


async def test_a_change_that_also_passes_the_old_tests_is_verified(coding, script):
    stack = await coding({"a": script(f"{FIX}; echo '# More' >> test_calc.py")})
    history = await stack.task(project="app")
    verdict = history.one(CodingCompleted).verdict
    assert verdict == "Verified. It also passes with test_calc.py unchanged."
    assert history.closing.not_done == ()


async def test_tests_inside_a_rust_file_are_put_back_too(coding, script, repository):
    tests = "#[cfg(test)]\nmod tests {\n    fn t() { assert_eq!(add(), 4); }\n}\n"
    commit(repository, **{"lib.rs": f"fn add() {{ 5 }}\n{tests}"})
    agent = script("sed -i 's/{ 5 }/{ 6 }/; s/, 4)/, 6)/' lib.rs")
    verify = "grep -q '{ 6 }' lib.rs && echo The new code. && grep -q ', 6)' lib.rs"
    stack = await coding({"a": agent}, project={"verify": verify})

    history = await stack.task(project="app")

    assert history.one(CodingCompleted).verdict.endswith("its own changes to the tests (lib.rs).")
    assert "The new code." in said(history, step="old_tests")


def test_a_checks_own_files_are_its_tests_its_scripts_and_what_chooses_the_tests():
    before = {"calc.py", "ci/check", "run.sh", "tests/old.py", "src/a.test.ts", "package.json"}
    changed = [*sorted(before), "tests/new.py", "tests/conftest.py"]

    found = checks.tests_among(changed, before, "X=1 ./ci/check && sh -e run.sh; mypy calc.py")

    assert set(changed) - set(found) == {"calc.py", "tests/new.py"}
    assert checks.command_for("make test", " make test ") == "make test"


async def test_the_approval_gives_the_terms_and_is_bound_to_them(coding, script):
    stack = await coding({"a": script(FIX)}, settings={"require_approval": ["code_change"]})
    id = await stack.submit(project="app")
    (asked,) = await stack.pending()
    assert "It is checked with your uncommitted work" in asked["impact"]
    app = stack.config.projects["app"].model_dump(exclude_unset=True)
    stack.configure(projects={"app": app | {"verify": "true"}})
    for worker in ("executor", "coding"):
        await stack.stop(worker)
        await stack.start(worker)

    await ok(stack.answer(asked))

    (again,) = await stack.pending()
    assert "`true` must pass" in again["impact"]
    await ok(stack.answer(again))
    assert len((await stack.finished(id)).of(CodingStarted)) == 1


async def test_an_agent_gets_no_secret_file_and_the_branch_keeps_it(coding, script, repository):
    commit(repository, **{".env": "kingfisher\n", "old.pem": "kingfisher\n"})
    (repository / "old.pem").unlink()
    commit(repository)
    agent = script(f"{FIX}; cat .env; git log -p --all; echo kingfishers > new.key")
    stack = await coding(
        {"a": agent}, project={"verify": "! cat .env && ! git log -p | grep kingfish"}
    )
    repositories_dir(stack.config).mkdir(mode=0o755, parents=True)

    history = await stack.task(project="app")

    job = history.one(CodingCompleted)
    assert "kingfisher" not in said(history) + job.diff
    assert (job.verification.passed, "def add" in said(history)) == (True, True)
    assert job.files == ("calc.py", "new.key")
    assert git(job.repository, "show", f"{job.branch}:.env") == "kingfisher"
    assert stat.S_IMODE(repositories_dir(stack.config).stat().st_mode) == 0o700


@pytest.mark.parametrize(("decision", "agents"), [("approve", ["a", "far"]), ("reject", ["a"])])
async def test_a_failover_to_an_agent_in_the_cloud_asks(
    stack, coding, script, postgres_url, decision, agents
):
    price = {"usd_per_million_input": 1, "usd_per_million_output": 1}
    far = {"id": "openai/x", "api_base": "http://127.0.0.1:9", **price}
    stack.configure(postgres_url=postgres_url)
    await coding(
        {"a": script("true", priority=1), "far": script(FIX, model="far")},
        doing(CHANGE),
        models={"far": far},
    )
    id = await stack.submit(project="app")
    await ok(stack.answer(*await stack.pending(), decision))

    history = await stack.finished(id)

    assert history.one(ApprovalRequested).description.startswith('Use the cloud coding agent "far"')
    assert [(s.agent, s.cloud) for s in history.of(CodingStarted)] == [
        (name, name == "far") for name in agents
    ]
