"""A real API server and Job controller. There is no node, so the test plays the kubelet."""

import asyncio
import base64
import json
import os
import socket
import ssl
import subprocess
import sys
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import httpx
import psutil
import pytest
import uvicorn
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from starlette.applications import Starlette
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from shunter.base.cancellation import stop
from shunter.base.paths import cache_dir
from shunter.coding.runners import bwrap
from shunter.local import programs
from shunter.local.supervisor import Child, Program

from .loopback import halt
from .servers import new_folder
from .system import ROOT
from .waiting import until, wait_for

ADMIN = "the-admin-of-a-test-cluster"
CORE, JOBS = "/api/v1/namespaces/shunter", "/apis/batch/v1/namespaces/shunter/jobs"
_CONTROLLERS = "job,serviceaccount,garbagecollector,ttl-after-finished,namespace"


class ControlPlane:
    def __init__(self, folder):
        self.folder, self._children = folder, []
        self.url = f"https://127.0.0.1:{folder.port('api')}"
        self.cert, self.key = (folder.path / "tls" / f"apiserver.{end}" for end in ("crt", "key"))

    def start(self):
        folder, path = self.folder, self.folder.path
        server, client, etcd = (
            programs.installed(cache_dir(), package, print)
            for package in ("kubernetes-server=1.34", "kubernetes-client=1.34", "etcd")
        )
        self._kubectl = client / "kubectl"
        pem = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL
        key = rsa.generate_private_key(65537, 2048)
        (path / "accounts.key").write_bytes(key.private_bytes(*pem, serialization.NoEncryption()))
        (path / "tokens.csv").write_text(f"{ADMIN},admin,admin,system:masters\n")
        store, peer = (f"http://127.0.0.1:{folder.port(name)}" for name in ("etcd", "peer"))
        self._run(
            etcd / "etcd", data_dir=path / "etcd", unsafe_no_fsync="true",
            listen_client_urls=store, advertise_client_urls=store, listen_peer_urls=peer,
            initial_advertise_peer_urls=peer, initial_cluster=f"default={peer}",
        )  # fmt: skip
        self._run(
            server / "kube-apiserver", etcd_servers=store, cert_dir=path / "tls",
            bind_address="127.0.0.1", advertise_address="127.0.0.1",
            secure_port=self.url.rpartition(":")[2], endpoint_reconciler_type="none",
            token_auth_file=path / "tokens.csv", authorization_mode="RBAC",
            service_account_issuer=self.url, service_cluster_ip_range="10.0.0.0/24",
            service_account_key_file=path / "accounts.key",
            service_account_signing_key_file=path / "accounts.key",
        )  # fmt: skip
        self._admin = self._kubeconfig("admin", ADMIN)
        wait_for(lambda: self.kubectl("get", "--raw=/readyz", check=False) == "ok", 180)
        self._run(
            server / "kube-controller-manager", kubeconfig=self._admin,
            controllers=_CONTROLLERS, leader_elect="false", secure_port=0,
        )  # fmt: skip
        self.kubectl("apply", "-k", ROOT / "k8s" / "jobs")
        wait_for(lambda: self.kubectl("get", "serviceaccount", "default", check=False))
        self.kubeconfig = self._kubeconfig(
            "coding", self.kubectl("create", "token", "shunter-coding")
        )

    def kubectl(self, *arguments, check=True):
        argv = [self._kubectl, "--kubeconfig", self._admin, "-n", "shunter", *arguments]
        done = subprocess.run(argv, env={"HOME": self.folder.path}, capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done.stdout.strip()

    def stop(self):
        for child in self._children:
            child.process.kill()
            child.finish()

    def _run(self, program, **flags):
        argv = [program, *(f"--{name.replace('_', '-')}={value}" for name, value in flags.items())]
        env = {"HOME": str(self.folder.path)}
        self._children.append(
            Child(Program(program.name, argv, lambda: True, env), self.folder.logs)
        )

    def _kubeconfig(self, name, token):
        cluster = {"server": self.url, "certificate-authority": str(self.cert)}
        document = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": name}}],
            "current-context": "test",
        }
        (file := self.folder.path / f"{name}.kubeconfig").write_text(json.dumps(document))
        return file


class Kubelet:
    """Runs each container's real command with its real mounts, as the Pod's user.

    An image is a list of folders, whose `bin` goes on PATH. Its node has 8 CPUs.
    """

    def __init__(self, plane, folder, volume):
        self.images = {"python": [Path(sys.prefix)]}
        self.cut_logs_after = None
        """A log that is followed then breaks off after so many more bytes each time."""
        self.kubeconfig = plane.kubeconfig
        self._plane, self._folder, self._volume = plane, folder, volume
        self._pods, self._logs, self._ended, self._reads = {}, {}, set(), 0
        self.api = httpx.AsyncClient(
            base_url=plane.url,
            headers={"Authorization": f"Bearer {ADMIN}"},
            verify=ssl.create_default_context(cafile=plane.cert),
            trust_env=False,
            timeout=60,
        )

    async def start(self):
        listener = socket.create_server(("127.0.0.1", 0))
        app = Starlette(routes=[Route("/containerLogs/shunter/{pod}/{container}", self._log)])
        tls = {"ssl_certfile": self._plane.cert, "ssl_keyfile": self._plane.key}
        self._server = uvicorn.Server(uvicorn.Config(app, lifespan="off", log_config=None, **tls))
        self._serving = asyncio.create_task(self._server._serve([listener]))
        status = {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": listener.getsockname()[1]}},
        }
        await self.api.delete("/api/v1/nodes/node")
        await self._call("POST", "/api/v1/nodes", {"metadata": {"name": "node"}, "status": status})
        self._syncing = asyncio.create_task(self._sync())

    async def stop(self):
        await self.api.delete(JOBS, params={"propagationPolicy": "Background"})
        for task in (self._syncing, *self._pods.values()):
            if task.done() and not task.cancelled():
                task.result()
        await self.nothing_is_left()
        await stop(self._syncing, *self._pods.values())
        await halt(self._server, self._serving)
        await self.api.aclose()

    async def jobs(self):
        return (await self._call("GET", JOBS))["items"]

    async def patch_job(self, job, **spec):
        await self._patch(f"{JOBS}/{job['metadata']['name']}", {"spec": spec})

    async def items(self, kind):
        return (await self._call("GET", f"{CORE}/{kind}"))["items"]

    async def outcome(self, job):
        async def final():
            status = (await self._call("GET", f"{JOBS}/{job['metadata']['name']}"))["status"]
            return {c["type"] for c in status.get("conditions", ())} & {"Complete", "Failed"}

        return (await until(final)).pop()

    async def nothing_is_left(self):
        async def gone():
            ours = [each for each in await self.items("configmaps") if each.get("immutable")]
            return not (ours or await self.jobs() or await self.items("pods"))

        await until(gone, 60)

    async def _sync(self):
        while True:
            for pod in await self.items("pods"):
                name = pod["metadata"]["name"]
                if "deletionTimestamp" in pod["metadata"]:
                    await stop(*filter(None, [self._pods.get(name)]))
                    await self._status(name, phase="Failed")
                    await self.api.delete(f"{CORE}/pods/{name}", params={"gracePeriodSeconds": 0})
                elif name not in self._pods:
                    self._pods[name] = asyncio.create_task(self._run_pod(name, pod["spec"]))
            await asyncio.sleep(0.1)

    async def _run_pod(self, name, spec):
        if int(spec["containers"][0]["resources"]["requests"]["cpu"]) > 8:
            why = {
                "reason": "Unschedulable",
                "message": "0/1 nodes are available: 1 Insufficient cpu.",
            }
            await self._status(
                name, conditions=[{"type": "PodScheduled", "status": "False", **why}]
            )
            return
        binding = {"metadata": {"name": name}, "target": {"kind": "Node", "name": "node"}}
        await self._call("POST", f"{CORE}/pods/{name}/binding", binding)
        groups = {"initContainerStatuses": "initContainers", "containerStatuses": "containers"}
        containers = [each for key in groups.values() for each in spec.get(key, ())]
        states = {each["name"]: {"waiting": {"reason": "PodInitializing"}} for each in containers}

        async def report(phase):
            def status(c):
                fixed = {"name": c["name"], "image": c["image"], "ready": False, "restartCount": 0}
                return fixed | {"state": states[c["name"]]}

            statuses = {
                field: [status(c) for c in spec.get(key, ())] for field, key in groups.items()
            }
            await self._status(name, phase=phase, **statuses)

        for container in containers:
            step, now = container["name"], f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
            if container["image"] not in self.images:
                why = f'Back-off pulling image "{container["image"]}"'
                states[step] = {"waiting": {"reason": "ImagePullBackOff", "message": why}}
                await report("Pending")
                return
            self._logs[name, step] = bytearray()
            states[step] = {"running": {"startedAt": now}}
            await report("Running" if container is containers[-1] else "Pending")
            states[step] = {"terminated": await self._run_container(name, spec, container)}
            if states[step]["terminated"]["exitCode"]:
                await report("Failed")
                return
        await report("Succeeded")

    async def _run_container(self, pod, spec, container):
        user, folders = spec["securityContext"]["runAsUser"], self.images[container["image"]]
        (own := self._folder / pod / container["name"]).mkdir(parents=True)
        (message := own / "message").touch()
        message.chmod(0o666)
        argv = [
            bwrap.candidates()[0],
            "--unshare-pid",
            "--die-with-parent",
            "--proc",
            "/proc",
            "--dev",
            "/dev",
        ]
        for mount in container["volumeMounts"]:
            volume = next(each for each in spec["volumes"] if each["name"] == mount["name"])
            source = await self._source(volume, own, mount.get("subPath", ""))
            argv += ["--dir", mount["mountPath"]]
            argv += ["--ro-bind" if mount.get("readOnly") else "--bind", source, mount["mountPath"]]
        for folder in ("/usr", "/bin", "/lib", "/lib64", "/etc", sys.base_prefix, *folders):
            argv += ["--dir", folder, "--ro-bind-try", folder, folder]
        argv += ["--bind", message, "/dev/termination-log", "--remount-ro", "/", "--chdir", "/"]
        if os.geteuid() == 0:
            argv += ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"]
        env = {"PATH": ":".join([*(f"{folder}/bin" for folder in folders), os.defpath])}
        env |= {each["name"]: each["value"] for each in container["env"]}
        for source in container.get("envFrom", ()):
            secret = await self._call("GET", f"{CORE}/secrets/{source['secretRef']['name']}")
            env |= {key: base64.b64decode(value).decode() for key, value in secret["data"].items()}
        process = await asyncio.create_subprocess_exec(
            *argv, *container["command"], env=env,
            stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
        )  # fmt: skip
        try:
            while chunk := await process.stdout.read(65536):
                self._logs[pod, container["name"]] += chunk
            return {"exitCode": await process.wait(), "message": message.read_text()}
        finally:
            self._ended.add((pod, container["name"]))
            if process.returncode is None:
                with suppress(psutil.Error):
                    psutil.Process(process.pid).kill()
                await process.wait()

    async def _source(self, volume, own, sub_path):
        if "persistentVolumeClaim" in volume:
            claim = volume["persistentVolumeClaim"]["claimName"]
            await self._call("GET", f"{CORE}/persistentvolumeclaims/{claim}")
            return self._volume / sub_path
        (folder := own / volume["name"] / sub_path).mkdir(parents=True)
        folder.chmod(0o777)
        if "configMap" in volume:

            async def stored():
                path = f"{CORE}/configmaps/{volume['configMap']['name']}"
                return (await self.api.get(path)).json().get("data")

            for name, text in (await until(stored)).items():
                (folder / name).write_text(text)
        return folder

    async def _log(self, request):
        key = request.path_params["pod"], request.path_params["container"]
        if (log := self._logs.get(key)) is None:
            return Response("The container is waiting to start.", 400)
        if request.query_params.get("follow") != "true":
            return Response(bytes(log))
        self._reads += 1
        limit = self.cut_logs_after * self._reads if self.cut_logs_after else sys.maxsize

        async def chunks():
            sent = 0
            while sent < limit and (sent < len(log) or key not in self._ended):
                yield (chunk := bytes(log[sent:limit]))
                sent += len(chunk)
                await asyncio.sleep(0.02)

        return StreamingResponse(chunks())

    async def _status(self, pod, **status):
        await self._patch(f"{CORE}/pods/{pod}/status", {"status": status})

    async def _patch(self, path, patch):
        merge = {"Content-Type": "application/merge-patch+json"}
        response = await self.api.patch(path, content=json.dumps(patch), headers=merge)
        assert response.status_code in (200, 404), response.text

    async def _call(self, method, path, body=None):
        response = await self.api.request(method, path, json=body)
        assert response.is_success, response.text
        return response.json()


@pytest.fixture(scope="session")
def control_plane(tmp_path_factory):
    plane = ControlPlane(new_folder(tmp_path_factory.mktemp("kubernetes")))
    try:
        plane.start()
        yield plane
    finally:
        plane.stop()


@pytest.fixture
async def kubelet(control_plane, sandbox, tmp_path):
    kubelet = Kubelet(control_plane, tmp_path / "pods", tmp_path / "data" / "workspaces")
    await kubelet.start()
    yield kubelet
    await kubelet.stop()
