"""The worker has only the token of the shipped service account, in the shipped namespace."""

import asyncio
import json
import re

import pytest

from shunter.base.paths import cache_dir
from shunter.local import agents
from shunter.testing import Gate, Reply
from shunter_schemas import (
    CodingAdopted,
    CodingCompleted,
    CodingFailed,
    CodingOutput,
    CodingRetrying,
    CodingStarted,
    TaskCancelled,
)
from tests.support.coding import ASK_THE_MODEL, FIX, FIXED, for_agents, git, heard, output, said
from tests.support.kubernetes import CORE
from tests.support.waiting import until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


@pytest.fixture
def in_pod(script, kubelet, tmp_path):
    kubelet.images["agent"] = [*kubelet.images["python"], tmp_path / "scripts"]
    return lambda text, **table: script(text, **{"image": "agent", **table})


@pytest.fixture
def cluster(coding, kubelet):
    def cluster(agents, model=None, project=None, **table):
        table["kubeconfig"] = kubelet.kubeconfig
        project = {"image": "python", "toolchains": [], **(project or {})}
        return coding(agents, model, project=project, runner="kubernetes", kubernetes=table)

    return cluster


async def test_the_real_aider_completes_in_one_job_that_is_locked_down(cluster, kubelet):
    aider = await asyncio.to_thread(agents.install, "aider", print)
    kubelet.images["aider"] = [aider, cache_dir() / "programs"]
    model = for_agents(Reply(f"calc.py\n```\n{FIXED}```\n", gate=(gate := Gate())))
    offline = {"HTTPS_PROXY": "{endpoint}"}  # Here no network policy stops its download of prices.
    stack = await cluster({"aider": {"image": "aider", "env": offline}}, model)
    id = await stack.submit(project="app")
    await heard(stack, id, "calc.py", limit=120)
    gate.open()
    done = (await stack.finished(id)).one(CodingCompleted)

    assert git(done.repository, "show", f"{done.branch}:calc.py") == FIXED.strip()
    assert (done.baseline.exit_code, done.verification.exit_code) == (1, 0)
    (job,) = await kubelet.jobs()
    assert await kubelet.outcome(job) == "Complete"
    assert (job["spec"]["ttlSecondsAfterFinished"], job["spec"]["backoffLimit"]) == (300, 0)
    assert job["spec"]["activeDeadlineSeconds"] == 600 + 4 * 600 + 7200
    (pod,) = await kubelet.items("pods")
    assert "serviceaccount" not in json.dumps(pod["spec"]["volumes"]).lower()
    assert not re.search(r"job\.default\.", json.dumps(job))
    assert pod["spec"]["containers"][0]["resources"]["limits"] == {"cpu": "2", "memory": "4Gi"}
    (given,) = (each for each in await kubelet.items("configmaps") if each.get("immutable"))
    assert "Fix the failing test." in given["data"]["instructions.md"]
    assert [owner["uid"] for owner in given["metadata"]["ownerReferences"]] == [
        job["metadata"]["uid"]
    ]


async def test_each_failed_attempt_has_a_failed_job_and_only_its_own_secret(
    cluster, kubelet, in_pod, stack, postgres_url
):
    await kubelet.api.post(
        f"{CORE}/secrets", json={"metadata": {"name": "own"}, "stringData": {"OWN_KEY": "k-1"}}
    )
    look = 'echo "key=$OWN_KEY user=$(id -u)"'
    agents = {
        "idle": in_pod(look, secret="own", network=True, max_usd=0),
        "wrong": in_pod(f"{look}; echo 'x = 1' >> calc.py"),
    }
    stack = await cluster(agents, project={"verify": f"{look}; python -m unittest"})
    await stack.http.patch("/v1/settings", json={"cloud": "allow"})
    history = await stack.task(project="app")

    assert [each.failure.code for each in history.of(CodingRetrying)] == [
        "no_change",
        "verify_failed",
    ]
    assert history.one(CodingFailed).failure.kind == "agent_failed"
    assert [await kubelet.outcome(job) for job in await kubelet.jobs()] == ["Failed", "Failed"]
    keys = re.findall(r"key=(\S*) user=[1-9]", "\n".join(e.text for e in history.of(CodingOutput)))
    assert keys == ["", "k-1", "", ""]  # The baseline, the two agents, and verify.


async def test_at_the_deadline_the_job_is_deleted(cluster, kubelet, in_pod):
    stack = await cluster({"slow": in_pod("echo Thinking; sleep 600", deadline="1s")})
    history = await stack.task(project="app")
    assert history.one(CodingRetrying).failure.code == "timed_out"
    await kubelet.nothing_is_left()


async def test_the_jobs_own_deadline_holds_too(cluster, kubelet, in_pod):
    stack = await cluster({"slow": in_pod("echo Thinking; sleep 600")})
    await heard(stack, id := await stack.submit(project="app"), "Thinking")
    await kubelet.patch_job((await kubelet.jobs())[0], activeDeadlineSeconds=1)
    failure = (await stack.finished(id)).one(CodingRetrying).failure
    assert (failure.code, "in Kubernetes" in failure.message) == ("timed_out", True)


@pytest.mark.parametrize("worker_is_there", [True, False])
async def test_a_cancel_deletes_the_job(cluster, kubelet, in_pod, worker_is_there):
    stack = await cluster({"slow": in_pod("echo Thinking; sleep 600")})
    await heard(stack, id := await stack.submit(project="app"), "Thinking")
    if not worker_is_there:
        await stack.stop("coding")
        assert len(await kubelet.jobs()) == 1
    await stack.http.post(f"/v1/tasks/{id}/cancel")
    if not worker_is_there:
        await stack.start("coding")
    history = await stack.finished(id)
    assert isinstance(history.closing, TaskCancelled)
    await kubelet.nothing_is_left()


async def test_killing_the_worker_leaves_one_job_one_result_and_each_line_once(
    cluster, kubelet, in_pod, system
):
    lines = 'for n in 1 2 3; do echo "$1 $n"; done'
    work = f"say() {{ {lines}; }}; say before; {ASK_THE_MODEL}; {ASK_THE_MODEL}; say after; {FIX}"
    model = for_agents(Reply("First.", gate=(gate := Gate())), "Second.")
    stack = await cluster({"steady": in_pod(work)}, model)
    await stack.stop("coding")
    stack.configure(takeover_seconds=5)
    worker = system.worker("coding", stack.config)
    await heard(stack, id := await stack.submit(project="app"), "before 3", limit=120)
    (job,) = await kubelet.jobs()
    worker.kill()
    await stack.start("coding")
    await stack.seen(CodingAdopted, id)
    gate.open()
    history = await stack.finished(id)

    assert [(type(e), e.attempt) for e in history.of(CodingStarted)] == [
        (CodingStarted, 1),
        (CodingAdopted, 1),
    ]
    assert [each["metadata"]["uid"] for each in await kubelet.jobs()] == [job["metadata"]["uid"]]
    done = history.one(CodingCompleted)
    assert git(done.repository, "branch", "--list", "--format=%(refname:short)") == done.branch
    told = [
        "before 1",
        "before 2",
        "before 3",
        "First.",
        "Second.",
        "after 1",
        "after 2",
        "after 3",
    ]
    assert said(history).split("\n")[1:] == told
    assert said(history, step="baseline").count("FAILED") == 1


async def test_a_log_that_breaks_off_inside_characters_gives_each_line_once(
    cluster, kubelet, in_pod
):
    kubelet.cut_logs_after = 7
    work = f"echo 'žluťoučký 🐝'; echo 'kůň 🐝🐝'; {ASK_THE_MODEL}; printf 'no end'; {FIX}"
    model = for_agents(Reply("Yes.", gate=(gate := Gate())))
    stack = await cluster({"czech": in_pod(work)}, model, project={"verify": None})
    await heard(stack, id := await stack.submit(project="app"), "kůň")
    gate.open()
    history = await stack.finished(id)
    assert said(history).split("\n")[1:] == ["žluťoučký 🐝", "kůň 🐝🐝", "Yes.", "no end"]
    assert history.one(CodingCompleted).verification is None
    assert await kubelet.outcome((await kubelet.jobs())[0]) == "Complete"


async def test_an_image_that_cant_be_pulled_is_reported_and_the_next_agent_runs(cluster, in_pod):
    stack = await cluster({"first": in_pod(FIX, image="mistyped"), "second": in_pod(FIX)})
    history = await stack.task(project="app")
    failure = history.one(CodingRetrying).failure
    assert (failure.code, "can't pull mistyped" in failure.message) == ("image_pull", True)
    assert history.one(CodingCompleted).agent == "second"


async def test_a_pod_that_cant_be_scheduled_is_reported_and_blames_no_agent(
    cluster, kubelet, in_pod
):
    stack = await cluster(
        {"first": in_pod(FIX), "second": in_pod(FIX)}, cpu="64", start_timeout="5s"
    )
    history = await stack.task(project="app")
    failure = history.one(CodingFailed).failure
    assert (failure.kind, failure.code) == ("broken_environment", "unschedulable")
    assert "Insufficient cpu" in failure.message
    assert output(history, "baseline")[1] == ("progress", failure.message)
    assert len(history.of(CodingStarted)) == 1
    await kubelet.nothing_is_left()


async def test_after_an_eviction_the_same_agent_begins_again(cluster, kubelet, in_pod):
    model = for_agents(Reply("Never.", gate=(gate := Gate())), "Now.")
    stack = await cluster({"steady": in_pod(f"{ASK_THE_MODEL}; {FIX}")}, model)
    id = await stack.submit(project="app")
    await until(lambda: gate.held, 60)
    await kubelet.api.delete(f"{CORE}/pods")
    history = await stack.finished(id)
    assert history.one(CodingRetrying).failure.kind == "interrupted"
    assert history.one(CodingCompleted).attempt == 2


async def test_a_namespace_outside_the_role_is_reported(cluster, in_pod):
    stack = await cluster({"first": in_pod(FIX)}, namespace="default")
    failure = (await stack.task(project="app")).one(CodingFailed).failure
    assert (failure.code, "cannot create resource" in failure.message) == ("cluster", True)
