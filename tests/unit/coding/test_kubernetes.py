import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shunter.bus.subjects import LaneId
from shunter.coding.decide import Fault
from shunter.coding.runners.pods import Ended, Pending, state_of
from shunter.local.agents import PACKAGES
from shunter.repository.workspace import attempt_name
from tests.support.system import ROOT

IDS = st.from_regex(r"[A-Za-z0-9][A-Za-z0-9_-]{0,62}", fullmatch=True)


@given(IDS)
def test_ids_that_differ_only_at_the_end_give_distinct_valid_names(id):
    names = {attempt_name(LaneId("default", id + end, "g1-job-1"), 12) for end in "aA_-"}
    assert len(names) == 4
    assert all(re.fullmatch(r"[a-z][a-z0-9-]{0,55}[0-9]", name) for name in names)


def state(container, step="agent", **status):
    statuses = [{"name": step, "image": "agent", "state": container}]
    pod = {"metadata": {"name": "p"}, "status": {"initContainerStatuses": statuses, **status}}
    return state_of(step, {}, pod, "agent")


def test_a_steps_exit_code_is_in_its_message_unless_the_container_was_killed():
    assert state({"terminated": {"exitCode": 0, "message": "127\n"}}) == Ended(127)
    assert state({"terminated": {"exitCode": 137, "message": "0"}}) == Ended(137)
    assert state({"terminated": {"exitCode": 0, "message": "1"}}, "verify") == Ended(0)


def test_a_first_failed_pull_is_waited_out():
    assert isinstance(state({"waiting": {"reason": "ErrImagePull"}}), Pending)


@pytest.mark.parametrize(
    ("reason", "words"), [("DeadlineExceeded", "its deadline"), ("BackoffLimitExceeded", "evicted")]
)
def test_why_a_pod_was_deleted_is_left_to_its_job_to_say(reason, words):
    pod = {"metadata": {"name": "p", "deletionTimestamp": "2026-01-01T00:00:00Z"}}
    assert isinstance(state_of("agent", {}, pod, "agent"), Pending)
    verdict = {"type": "FailureTarget", "status": "True", "reason": reason}
    with pytest.raises(Fault, match=words):
        state_of("agent", {"status": {"conditions": [verdict]}}, pod, "agent")


@pytest.mark.parametrize(
    ("container", "words"),
    [
        ({"terminated": {"exitCode": 137, "reason": "OOMKilled"}}, "coding.kubernetes.memory"),
        (
            {"waiting": {"reason": "CreateContainerConfigError", "message": 'no secret "own"'}},
            'can\'t start: no secret "own"',
        ),
    ],
)
def test_what_ends_a_pod_is_named(container, words):
    with pytest.raises(Fault, match=words):
        state(container)


@pytest.mark.parametrize("kind", PACKAGES)
def test_an_image_has_the_version_that_is_tested(kind):
    dockerfile = (ROOT / "k8s" / "images" / f"{kind}.Dockerfile").read_text()
    assert " ".join(PACKAGES[kind]) in dockerfile
