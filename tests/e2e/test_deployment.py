"""docker-compose.yml and k8s/. No image is built: see tests/support/deployed.py."""

import asyncio
import json
import re
import subprocess

import httpx
import nats
import psutil
import pytest
import yaml

from shunter.config.root import Config
from shunter.local import WORKERS
from shunter.stores.redis import redis_client
from shunter_schemas import Envelope
from tests.support import deployed
from tests.support.deployed import compose, kustomize, of_kind
from tests.support.history import History
from tests.support.scripts import one_goal
from tests.support.stack import sse
from tests.support.system import ROOT
from tests.support.waiting import until, wait_for

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

LONGEST_STOP = Config().stop_seconds + Config().stop_write_seconds


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    image = deployed.Image(tmp_path_factory.mktemp("image"))
    assert not list(image.bin.parent.glob("lib/*/site-packages/nats_server*"))
    return image


@pytest.fixture
def host(tmp_path, image):
    yield (host := deployed.Host(tmp_path / "host", image))
    host.close()


@pytest.fixture
def secrets(tmp_path):
    return deployed.new_secrets(tmp_path)


async def finish_a_task(host, containers, secrets, ollama, ollama_at):
    """From an outsider's publish to the AI log, through the model of the shipped config."""
    ollama.model = one_goal().when("", "Done.")
    ollama.weights["qwen3:14b"] = 9 * 1024**3
    elsewhere = {ollama_at: ollama.url.removeprefix("http://")}
    await asyncio.to_thread(host.run, containers, elsewhere)

    outsider = host.local(f"nats://client-default:{secrets['NATS_PASSWORD_DEFAULT']}@nats:4222")
    async with await nats.connect(outsider) as nc:
        await nc.request("shunter.submit.default", b'{"task_id": "t", "text": "Look"}', timeout=30)
    async with httpx.AsyncClient(
        base_url=host.local("http://gateway:8700/v1"),
        headers={"Authorization": f"Bearer {secrets['SHUNTER_ADMIN_TOKEN']}"},
        timeout=30,
        trust_env=False,
    ) as http:

        async def archived():
            tasks = (await http.get("/tasks")).json().get("items")
            return tasks and tasks[0]["state"] in ("completed", "failed")

        await until(archived, 120)
        assert (await http.get("/tasks/t")).json()["answer"] == "Done."
        async with sse(http, "/tasks/t/events?follow=false") as frames:
            events = [Envelope.model_validate(event) async for _, _, event in frames]
        History(events).assert_sound()
        for needs_postgres in ("/costs", "/memories"):
            assert (await http.get(needs_postgres)).status_code == 200
    # Nothing above needs Valkey, so its URL is tried as a worker would use it.
    async with redis_client(host.children["llm-0"].program.env["SHUNTER_REDIS_URL"]) as valkey:
        assert await valkey.ping()


def test_compose_has_no_password_of_its_own_and_the_script_replaces_none(tmp_path):
    refused = compose(tmp_path, check=False)
    assert refused.returncode
    assert "Run deploy/new-secrets" in refused.stderr
    assert not re.search(
        r"(PASSWORD|TOKEN|POSTGRES_URL):?-", (ROOT / "docker-compose.yml").read_text()
    )

    script = [ROOT / "deploy" / "new-secrets", file := tmp_path / "new.env"]
    subprocess.run(script, check=True)
    before = file.read_text()
    assert len(set(re.findall("[0-9a-f]{48}", before))) == 6
    assert file.stat().st_mode & 0o077 == 0
    assert subprocess.run(script).returncode == 1
    assert file.read_text() == before


def test_compose_is_closed_to_the_network_and_its_workers_can_be_scaled(tmp_path, secrets):
    sandbox = ("-f", "deploy/compose.sandbox.yml")
    services = compose(tmp_path, *sandbox, "--profile", "ollama", "--profile", "tracing")
    assert services.keys() == {*WORKERS, "nats", "postgres", "valkey", "ollama", "jaeger"}
    published = [port for each in services.values() for port in each.get("ports", ())]
    assert {port["host_ip"] for port in published} == {"127.0.0.1"}
    for name in WORKERS:
        worker = services[name]
        assert (worker["image"], worker["cap_drop"]) == ("shunter:local", ["ALL"])
        assert "container_name" not in worker
        assert (
            ("ports" in worker)
            == ("SHUNTER_ADMIN_TOKEN" in worker["environment"])
            == (name == "gateway")
        )
        assert ("seccomp=unconfined" in worker["security_opt"]) == (name == "coding")
    minutes, seconds = re.findall(r"\d+", services["executor"]["stop_grace_period"])
    assert int(minutes) * 60 + int(seconds) > LONGEST_STOP


async def test_composes_services_finish_a_task_with_four_executors(tmp_path, secrets, host, ollama):
    containers = deployed.of_compose(compose(tmp_path), executor=4)
    await finish_a_task(host, containers, secrets, ollama, "ollama:11434")
    names = [
        connection["name"] for connection in monitor(host, "nats:8222", "connz")["connections"]
    ]
    assert names.count("shunter-executor") == 4


async def test_composes_check_ends_a_nats_server_whose_write_has_failed(tmp_path, secrets, host):
    host.run(deployed.of_compose({"nats": compose(tmp_path)["nats"]}), {})
    server, url = host.children["nats-0"].process, host.local("nats:4222")
    async with await nats.connect(url, user="shunter", password=secrets["NATS_PASSWORD"]) as nc:
        await (js := nc.jetstream()).add_stream(name="any", subjects=["any"])
        assert (host.probes["nats-0"](), server.poll()) == (True, None)
        psutil.Process(server.pid).rlimit(psutil.RLIMIT_FSIZE, (100_000, 100_000))
        with pytest.raises(nats.errors.Error):
            await js.publish("any", bytes(200_000))
    assert not host.probes["nats-0"]()
    assert server.wait(30) == 0


def monitor(host, endpoint, page, **params):
    return httpx.get(host.local(f"http://{endpoint}/{page}"), params=params, trust_env=False).json()


async def test_the_pods_finish_a_task_and_keda_finds_their_lag(tmp_path, secrets, host, ollama):
    pods = deployed.of_kubernetes(kustomize(tmp_path, "single-node"), secrets)
    await finish_a_task(host, pods, secrets, ollama, "ollama.ollama.svc:11434")

    # KEDA asks one server for the others, and each of those for the account's consumers.
    production = kustomize(tmp_path, "production")
    about = of_kind(production, "ConfigMap")["nats-monitoring"]["data"]
    assert len(monitor(host, about["endpoint"], "varz")["connect_urls"]) == 3
    consumers, answering = set(), set()
    for node in (f"nats-{number}.nats.shunter.svc:8222" for number in range(3)):
        page = monitor(host, node, "jsz", acc=about["account"], consumers="true", config="true")
        for stream in page["account_details"][0]["stream_detail"]:
            assert stream["config"]["num_replicas"] == 3
            consumers |= {(stream["name"], c["name"]) for c in stream.get("consumer_detail", ())}
        for connection in monitor(host, node, "connz", subs="true")["connections"]:
            if re.search(r"shunter\.(command|query)", str(connection.get("subscriptions_list"))):
                answering.add(connection["name"].removeprefix("shunter-"))
    scalers = {name: each["spec"] for name, each in of_kind(production, "ScaledObject").items()}
    assert scalers.keys() == set(WORKERS) - {"gateway"}
    for scaler in scalers.values():
        for trigger in (each["metadata"] for each in scaler["triggers"]):
            assert (trigger["stream"], trigger["consumer"]) in consumers
    to_zero = {name for name, scaler in scalers.items() if not scaler["minReplicaCount"]}
    assert "planner" in answering
    assert to_zero == {"coding"} - answering


@pytest.mark.parametrize(
    ("overlay", "namespace"), [("production", "shunter"), ("single-node", "b")]
)
def test_the_api_server_takes_the_overlay_and_its_pods(tmp_path, control_plane, overlay, namespace):
    def apply(objects, *options):
        text = re.sub(r"namespace: shunter\n", f"namespace: {namespace}\n", yaml.dump_all(objects))
        (file := tmp_path / "objects.yaml").write_text(text)
        strictly = ("--validate=strict", "--warnings-as-errors", "-n", namespace)
        control_plane.kubectl("apply", *strictly, *options, "-f", file)

    crds = ROOT / "tests" / "support" / "keda-crds.yaml"
    control_plane.kubectl("apply", "-f", crds)
    control_plane.kubectl("wait", "--for=condition=Established", "--timeout=60s", "-f", crds)
    objects = kustomize(tmp_path, overlay)
    of_kind(objects, "Namespace")["shunter"]["metadata"]["name"] = namespace
    apply(objects)

    # The namespace's `restricted` level is enforced only when a Pod is made.
    wait_for(lambda: control_plane.kubectl("get", "-n", namespace, "sa/default", check=False))
    owners, pods = of_kind(objects, "Deployment", "StatefulSet"), []
    for name, owner in owners.items():
        pods.append({"apiVersion": "v1", "kind": "Pod", **owner["spec"]["template"]})
        pods[-1]["metadata"]["name"] = name
        for claim in owner["spec"].get("volumeClaimTemplates", ()):
            pods[-1]["spec"]["volumes"].append({"name": claim["metadata"]["name"], "emptyDir": {}})
        assert pods[-1]["spec"]["containers"][0]["resources"].keys() == {"requests", "limits"}
    apply(pods, "--dry-run=server")

    for name in (*WORKERS, "nats"):
        budget = of_kind(objects, "PodDisruptionBudget")[name]["spec"]
        assert budget["selector"] == owners[name]["spec"]["selector"]
    executor = owners["executor"]["spec"]["template"]["spec"]
    assert executor["terminationGracePeriodSeconds"] > LONGEST_STOP


def selects(selector, labels):
    return selector.get("matchLabels", {}).items() <= labels.items() and all(
        labels.get(each["key"]) in each["values"] for each in selector.get("matchExpressions", ())
    )


def test_the_policies_let_in_whoever_has_an_address_and_keep_jobs_out(tmp_path, secrets):
    objects = kustomize(tmp_path, "single-node")
    pods = deployed.of_kubernetes(objects, secrets)
    policies = [each["spec"] for each in of_kind(objects, "NetworkPolicy").values()]

    def reached_by(labels):
        return {
            (pod.name.rpartition("-")[0], port["port"])
            for pod in pods
            for policy in policies
            if selects(policy["podSelector"], pod.labels)
            for rule in policy.get("ingress", ())
            for port in rule["ports"]
            for peer in rule["from"]
            if "podSelector" in peer and selects(peer["podSelector"], labels)
        }

    assert {"podSelector": {}, "policyTypes": ["Ingress"]} in policies
    assert reached_by({"app.kubernetes.io/name": "shunter-job"}) == {("gateway", 8700)}
    for pod in (each for each in pods if each.kind == "shunter"):
        named = re.findall(r"(nats|postgres|valkey)[a-z.]*:(\d{4})\b", json.dumps(pod.env))
        assert reached_by(pod.labels) == {(host, int(port)) for host, port in named}
    assert reached_by({"app.kubernetes.io/name": "nats"}) == {("nats", 6222)}
