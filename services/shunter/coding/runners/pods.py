"""Reads a step's state from its Job and its Pod."""

from dataclasses import dataclass
from datetime import datetime

from shunter_schemas import Json, Step

from ..decide import Fault, agent_failed, broken, interrupted
from .manifests import container_of

_NO_IMAGE = ("ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_NO_CONTAINER = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError")


@dataclass(frozen=True)
class Pending:
    fault: Fault
    """What it comes to, if the wait lasts too long."""


@dataclass(frozen=True)
class Running:
    since: datetime


@dataclass(frozen=True)
class Ended:
    exit_code: int


def state_of(
    step: Step, job: Json | None, pod: Json | None, agent_image: str | None
) -> Pending | Running | Ended:
    """Raises a Fault if the step will never end well."""
    status = pod.get("status", {}) if pod else {}
    statuses = (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
    container: Json = next((each for each in statuses if each["name"] == container_of(step)), {})
    if job is None:
        raise interrupted("Its Job has been deleted.")
    # The Job controller names the cause first, and says Failed only when the Pod has gone.
    failed = _condition(job, "FailureTarget") or _condition(job, "Failed")
    if failed and failed.get("reason") == "DeadlineExceeded":
        raise agent_failed("timed_out", "Its Job has passed its deadline in Kubernetes.")
    if pod and (pod["metadata"].get("deletionTimestamp") or _condition(pod, "DisruptionTarget")):
        evicted = interrupted("Its Pod was evicted or deleted.")
        if failed:
            raise evicted
        return Pending(evicted)  # At a deadline, too, the Pod is deleted before the Job says why.
    match container.get("state"):
        case {"terminated": ended}:
            return Ended(_exit_code(step, ended))
        case _ if failed and (pod is None or status.get("phase") == "Failed"):
            cause = status.get("message") or failed.get("message")
            raise (agent_failed("error", f"Its Pod failed: {cause}") if pod else interrupted(_GONE))
        case {"running": {"startedAt": since}}:
            return Running(datetime.fromisoformat(since))
        case {"waiting": {"reason": reason} as waiting} if reason in (*_NO_IMAGE, *_NO_CONTAINER):
            blame = agent_failed if step == "agent" or container["image"] == agent_image else broken
            detail = waiting.get("message", reason)
            if reason in _NO_IMAGE:
                raise blame("image_pull", f"Its Pod can't pull {container['image']}: {detail}")
            raise blame("pod", f"Its Pod can't start: {detail}")
    return Pending(_hindrance(pod))


_GONE = "Its Pod has gone."


def _exit_code(step: Step, ended: Json) -> int:
    if ended.get("reason") == "OOMKilled":
        blame = broken if step == "baseline" else agent_failed
        raise blame("memory", "Its Pod ran out of memory. Raise coding.kubernetes.memory.")
    if ended.get("reason") == "StartError":
        raise broken("pod", f"Its Pod can't start: {ended.get('message')}")
    told = ended.get("message", "").strip()
    if step != "verify" and ended["exitCode"] == 0 and told.isdecimal():
        return int(told[:3])
    return int(ended["exitCode"])


def _hindrance(pod: Json | None) -> Fault:
    if pod is None:
        return broken("pod", "The Job has no Pod. See the namespace's quota and its events.")
    if unscheduled := _condition(pod, "PodScheduled", "False"):
        return broken("unschedulable", f"The Pod can't be scheduled: {unscheduled.get('message')}")
    return broken("pod", f"The Pod {pod['metadata']['name']} has not started. See its events.")


def _condition(resource: Json, type: str, status: str = "True") -> Json | None:
    conditions: list[Json] = resource.get("status", {}).get("conditions") or []
    return next((c for c in conditions if (c["type"], c["status"]) == (type, status)), None)
