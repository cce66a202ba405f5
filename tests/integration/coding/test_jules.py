import pytest

from shunter.testing import call
from shunter_schemas import CodingAdopted, CodingCompleted, CodingRetrying
from tests.support.coding import FIX, FIXED, git, heard, output
from tests.support.jules import KEY, SOURCE, Jules
from tests.support.loopback import Loopback
from tests.support.scripts import doing
from tests.support.servers import new_folder

pytestmark = pytest.mark.slow

PATCH = """diff --git a/calc.py b/calc.py
--- a/calc.py
+++ b/calc.py
@@ -1,2 +1,2 @@
 def add(a, b):
-    return a - b
+    return a + b
"""
PLAN = {"planGenerated": {"plan": {"id": "p", "steps": [{"title": "Fix the sign"}]}}}
TESTING = {
    "progressUpdated": {"title": "Ran the tests"},
    "artifacts": [{"bashOutput": {"command": "\npytest", "output": "", "exitCode": 0}}],
}
DONE = ("COMPLETED", {"sessionCompleted": {}})


def changes(patch=PATCH):
    return [{"changeSet": {"source": SOURCE, "gitPatch": {"unidiffPatch": patch}}}]


@pytest.fixture
async def with_jules(stack, coding, script, postgres_url, tmp_path, monkeypatch):
    monkeypatch.setenv("JULES_KEY", KEY)
    stack.tune(jules_poll=0.02)
    servers = []

    async def with_jules(jules, **table):
        servers.append(server := await Loopback(new_folder(tmp_path / "j"), jules.handle).start())
        table |= {"api_key_env": "JULES_KEY", "url": f"{server.url}/v1alpha"}
        stack.configure(postgres_url=postgres_url)
        model = doing(call("change_code", instructions="Write unit tests, and make them pass."))
        project = {"jules_source": SOURCE, "base_branch": "main"}
        agents = {"local": script(FIX), "jules": table}
        return await coding(agents, model, project=project, settings={"cloud": "allow"})

    yield with_jules
    for server in servers:
        await server.stop()


async def test_its_patch_becomes_a_verified_branch(with_jules):
    jules = Jules(
        ("QUEUED",),
        ("AWAITING_PLAN_APPROVAL", PLAN),
        ("AWAITING_USER_FEEDBACK", {"agentMessaged": {"agentMessage": "Which sign?"}}),
        ("IN_PROGRESS", TESTING),
        DONE,
        outputs=changes(),
    )
    history = await (await with_jules(jules)).task(project="app")

    done = history.one(CodingCompleted)
    assert (done.agent, done.verification.passed) == ("jules", True)
    assert git(done.repository, "show", f"{done.branch}:calc.py") == FIXED.strip()
    assert (done.cost_usd, done.cost_estimated) == (2, True)
    assert output(history)[1:] == [
        ("progress", "- Fix the sign"),
        ("progress", "Which sign?"),
        ("progress", "Ran the tests"),
        ("command", "pytest"),
        ("file_written", "calc.py"),
    ]
    assert [verb for verb, _ in jules.told] == ["approvePlan", "sendMessage"]
    (session,) = jules.sessions
    assert "Write unit tests" in session["prompt"]
    assert "automationMode" not in session
    assert history.closing.artifacts[-1].url == session["url"]


async def test_neither_a_lost_reply_nor_a_lost_worker_makes_a_second_session(with_jules):
    jules = Jules(("COMPLETED", {"artifacts": changes()}))
    jules.loses_first_reply = jules.held = True
    jules.activities.append({"name": "sessions/77/activities/first", **PLAN})
    stack = await with_jules(jules)
    await heard(stack, id := await stack.submit(project="app"), "Fix the sign")
    await stack.stop("coding")
    await stack.start("coding")
    await stack.seen(CodingAdopted, id)
    jules.held = False
    history = await stack.finished(id)
    assert (history.one(CodingCompleted).agent, len(jules.sessions)) == ("jules", 1)
    assert output(history).count(("progress", "- Fix the sign")) == 1


@pytest.mark.parametrize(
    ("stage", "outputs", "cause"),
    [
        (("FAILED", {"sessionFailed": {"reason": "The VM broke."}}), [], "The VM broke."),
        (DONE, [], "It changed nothing."),
        (DONE, changes(PATCH.replace("a - b", "a / b")), "patch does not apply"),
        (DONE, changes(PATCH.replace("a + b", "a / b")), "exits with 1"),
        (("IN_PROGRESS",), [], "deadline"),
        (None, [], "RESOURCE_EXHAUSTED"),
    ],
)
async def test_a_failure_goes_on_to_a_local_agent(with_jules, stage, outputs, cause):
    jules = Jules(*filter(None, [stage]), outputs=outputs)
    jules.quota_left = stage is not None
    stack = await with_jules(jules, deadline="0.2s" if cause == "deadline" else "5m")
    history = await stack.task(project="app")
    failed_attempt = history.one(CodingRetrying)
    assert cause in failed_attempt.failure.message
    assert failed_attempt.cost_usd == (2 if stage else 0)
    assert history.one(CodingCompleted).agent == "local"
