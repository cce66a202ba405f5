"""From `shunter agent install` to a branch in the user's own repository."""

import json
import os
import shlex
import sys

import psutil
import pytest

from shunter.testing import Gate, Reply
from shunter_schemas import CodingCompleted, CodingRetrying
from tests.support.coding import FIXED, VERIFY, for_agents, git
from tests.support.system import alive
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


def test_a_failing_test_is_fixed_though_the_coding_worker_is_killed(system, repository):
    installed = system.shunter("agent", "install", "aider", timeout=500)
    assert "[coding.agents.aider]" in installed.stderr
    model = for_agents(Reply(f"calc.py\n```\n{FIXED}```\n", gate=(gate := Gate())))
    with model.serve() as url:
        system.use(url, repository, top="takeover_seconds = 3")
        with (system.folder / "shunter.toml").open("a") as config:
            config.write(f'verify = "{VERIFY}"\ntoolchains = {json.dumps([sys.prefix])}\n')
            config.write(
                '[coding.agents.aider]\n[coding.agents.mine]\nkind = "acp"\ncommand = "no"'
            )
        checks = json.loads(system.shunter("doctor", "--json").stdout)["items"]
        results = {check["name"]: check["result"] for check in checks}
        assert [results[name] for name in ("runner", "agent aider", "agent mine")] == [
            *("ok", "ok", "problem")
        ]
        system.up()
        run = system.spawn("run", "Fix this failing test", "--project", "app")
        (approval,) = wait_for(lambda: system.json("approval", "list")["items"])
        system.json("approval", "approve", approval["id"])
        wait_for(lambda: gate.held, 120)
        sandbox = psutil.Process(system.pid("coding")).children(recursive=True)
        os.kill(system.pid("coding"), 9)
        wait_for(lambda: not (alive(sandbox) or gate.held))
        gate.open()
        assert run.wait(120) == 0

    history = system.history(approval["task"])
    assert history.one(CodingRetrying).failure.kind == "interrupted"
    assert "aider: writes calc.py" in run.err()
    fetch = next(line for line in run.err().split("\n") if line.startswith("  git fetch"))
    git(repository, *shlex.split(fetch)[1:])
    assert (
        git(repository, "show", f"{history.one(CodingCompleted).branch}:calc.py") == FIXED.strip()
    )
