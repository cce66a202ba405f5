"""Batches, programs and the operator's commands, under `shunter up` and with real crashes."""

import json
import os
import signal

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.painter import COMMAND
from shunter.local.folder import Folder
from shunter.testing import Reply, ScriptedModel
from tests.support.system import alive, descendants
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow


@pytest.fixture
def up(system):
    model = ScriptedModel().when("", lambda prompt: Reply(f"Re {prompt.last}", delay=0.01))
    system.comfy = f"http://127.0.0.1:{(port := Folder(system.folder).port('comfy'))}"
    with model.serve() as url:
        system.configure(
            "takeover_seconds = 2\n[gpus.main]\nvram_gb = 24\n"
            f'[models.m]\nid = "openai/m"\napi_base = "{url}"\ngpu = "main"\n'
            "vram_gb = 4\nslots = 2\n"
            f'[programs.comfy]\nkind = "comfyui"\ncommand = "{COMMAND}"\n'
            f"port = {port}\nvram_gb = 16"
        )
        yield system.up()


def write_lines(system, count):
    def line(n):
        body = {"model": "m", "messages": [{"role": "user", "content": f"q{n}"}]}
        return json.dumps({"custom_id": f"id-{n}", "body": body})

    (system.folder / "lines.jsonl").write_text("\n".join(map(line, range(count))))


def test_a_batch_is_left_outlives_crashes_and_is_picked_up_again(up):
    def answered():
        return sum(batch.request_counts.answered for batch in up.client.batches())

    write_lines(up, 400)
    first = up.spawn("batch", "run", "lines.jsonl")
    wait_for(lambda: answered() > 20)
    first.send_signal(signal.SIGINT)
    assert (first.wait(), "goes on" in first.err()) == (130, True)
    for count, victim in ((60, "gateway"), (120, "llm"), (180, "nats")):
        wait_for(lambda count=count: answered() > count)
        os.kill(up.pid(victim), signal.SIGKILL)

    second = up.shunter("batch", "run", "lines.jsonl", "-o", "out.jsonl")

    assert (second.returncode, second.stderr.splitlines()[-1]) == (
        0,
        "Completed: 400 of 400 lines.",
    )
    results = map(json.loads, (up.folder / "out.jsonl").read_text().splitlines())
    answers = [r["response"]["body"]["choices"][0]["message"]["content"] for r in results]
    assert answers == [f"Re q{n}" for n in range(400)]
    (batch,) = up.json("batch", "list")["items"]
    assert up.shunter("batch", "delete", batch["id"]).returncode == 0
    assert "have been deleted" in up.shunter("batch", "results", batch["id"]).stderr
    assert "Re q" not in up.shunter("batch", "run", "lines.jsonl", "-o", "again.jsonl").stdout
    assert (up.folder / "again.jsonl").read_text().count("\n") == 400

    (up.folder / "bad.jsonl").write_text('\n{"custom_id": "1"}\n')
    refused = up.shunter("batch", "run", "bad.jsonl")
    assert (refused.returncode, "Line 2: body: " in refused.stderr) == (1, True)


def test_an_operator_sees_and_ends_what_holds_the_card(up):
    with httpx.Client(trust_env=False, timeout=60) as http:
        pid = http.post(f"{up.comfy}/prompt", json={"hold": True}).json()["pid"]
        assert up.shunter("reload").returncode == 0
        assert http.get(up.comfy).json()["pid"] == pid
        training = up.spawn(
            "gpu", "run", "--gb", "16", "sh", "-c", "echo $SHUNTER_GPU; exec sleep 600"
        )
        wait_for(lambda: 'the program "comfy" is using' in training.err())
        assert "1 program's jobs" in up.shunter("gpu", "cancel", "--caller", "comfy").stdout

        wait_for(lambda: training.out() == "main\n")
        command, status = descendants(training), up.shunter("gpu", "status").stdout
        assert f"process {training.pid} on" in " ".join(status.split())
        (lease,) = up.client.gpus()[0].running
        assert up.shunter("gpu", "cancel", lease.task).stdout == "Cancelled 1 lease.\n"
        assert (training.wait(), alive(command)) == (143, [])

        assert up.shunter("gpu", "load", "comfy").stdout == "comfy is loaded.\n"
        assert up.shunter("gpu", "unload", "comfy").stdout == "comfy is unloaded.\n"
        report = up.shunter("gpu", "report", "--days", "30").stdout
        assert all(word in report for word in ("comfy", "Preemptions", "is an estimate"))
        families = text_string_to_metric_families(http.get(f"{up.status['url']}/metrics").text)
        samples = {family.name: family.samples for family in families}
    workers = {each.labels["process"].partition("/")[0] for each in samples["process_cpu_seconds"]}
    assert workers >= {"gateway", "llm", "planner", "ailog"}
    assert [each.value for each in samples["shunter_gpu_capacity_bytes"]] == [24 * 2**30]
