"""An attempt as Kubernetes objects: a Job, and a ConfigMap that the Job owns.

Each step is a container, and they run in turn. Each waits for its script, which the worker writes
to the volume once the step's clone is ready. So `verify` gets the commit, and not the agent's
folder or its secret.
"""

import math

from shunter.config.coding import KubernetesConfig
from shunter_schemas import Json, Step
from shunter_schemas.settings import seconds_in

from .base import SCRIPT, Places, Plan

KEPT_SECONDS = 300
HOME = "/home/agent"


def container_of(step: Step) -> str:
    return step.replace("_", "-")


def steps_of(plan: Plan) -> tuple[Step, ...]:
    """The last is always `verify`, so that the Job's outcome is the attempt's."""
    return (*(step for step in plan.steps if step != "verify"), "verify")


def job(plan: Plan, config: KubernetesConfig, places: Places, user: int) -> Json:
    *first, last = (_container(plan, step, config, places) for step in steps_of(plan))
    online = plan.project.network or (plan.agent and plan.agent.network)
    labels = {
        "app.kubernetes.io/name": "shunter-job",
        "app.kubernetes.io/managed-by": "shunter",
        "shunter/network": "open" if online else "closed",
    }
    scratch = plan.limits and f"{math.ceil(plan.limits.disk_gb * 1024)}Mi"
    pod = {
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": 1,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": user,
            "runAsGroup": user,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "initContainers": first,
        "containers": [last],
        "volumes": [
            {"name": "workspaces", "persistentVolumeClaim": {"claimName": config.volume_claim}},
            {"name": "given", "configMap": {"name": plan.workspace.name}},
            {"name": "scratch", "emptyDir": {"sizeLimit": scratch} if scratch else {}},
        ],
    }
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": plan.workspace.name, "labels": labels},
        "spec": {
            "backoffLimit": 0,
            # The worker keeps the real deadline. This one holds if no worker ever comes back.
            "activeDeadlineSeconds": math.ceil(plan.seconds + seconds_in(config.queue_allowance)),
            "ttlSecondsAfterFinished": KEPT_SECONDS,
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    }


def config_map(plan: Plan, job_uid: str) -> Json:
    name = plan.workspace.name
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": job_uid}
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": name, "ownerReferences": [owner]},
        "immutable": True,
        "data": plan.given,
    }


def _container(plan: Plan, step: Step, config: KubernetesConfig, places: Places) -> Json:
    name, agent, script = plan.workspace.name, plan.agent, f"{places.control}/{SCRIPT}"
    command = f"until [ -e {script} ]; do sleep 0.2; done; sh {script}"
    if step != "verify":  # An init container that failed would end the Pod.
        command += "; echo $? > /dev/termination-log"
    mounts: list[Json] = [
        {"name": "workspaces", "subPath": f"{name}/{step}/clone", "mountPath": places.clone},
        {
            "name": "workspaces",
            "subPath": f"{name}/{step}/control",
            "mountPath": places.control,
            "readOnly": True,
        },
        {"name": "scratch", "subPath": f"{step}-home", "mountPath": places.home},
        {"name": "scratch", "subPath": f"{step}-tmp", "mountPath": "/tmp"},
    ]
    resources = {"cpu": config.cpu, "memory": config.memory}
    container: Json = {
        "name": container_of(step),
        "image": agent.image if step == "agent" and agent else plan.image,
        "command": ["sh", "-c", command],
        "env": [{"name": "HOME", "value": places.home}],
        "resources": {"requests": resources, "limits": resources},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
        "volumeMounts": mounts,
    }
    if step == "agent":
        mounts.append({"name": "given", "mountPath": places.given, "readOnly": True})
        if agent and agent.secret:
            container["envFrom"] = [{"secretRef": {"name": agent.secret}}]
    return container
