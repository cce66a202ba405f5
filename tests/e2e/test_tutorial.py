"""The tutorial's commands, as they are written. Only the models' words and the ports differ."""

import asyncio
import re
import sys
from pathlib import Path

import pytest

from shunter.client import AsyncClient
from shunter.local.folder import Folder
from shunter.testing import call
from tests.support.docs import blocks
from tests.support.ollama import GB
from tests.support.scripts import NEEDS_APPROVAL, direct, errands
from tests.support.system import ROOT, TOKEN
from tests.support.waiting import until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

GIT = {f"GIT_{who}_{what}": "x" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}
UP = "shunter up --port 8700\n"
IN_A_SECOND_TERMINAL = """
(shunter up --port 8700 2> ~/up.err & echo $! > ~/up.pid)
trap 'kill $(cat ~/up.pid)' EXIT
until grep -qs "Shunter is up" ~/up.err; do kill -0 $(cat ~/up.pid); sleep 0.2; done
"""


async def test_the_tutorial_ends_with_a_verified_fix(system, ollama, sandbox):
    async def approve_all():
        await until(lambda: Folder(system.data).running(), limit=300)
        async with AsyncClient(f"http://127.0.0.1:{port}", TOKEN, patience=300) as client:
            for _ in range(2):
                (asked,) = await until(lambda: pending(client), limit=300)
                await client.decide(asked.id, "approve")

    async def pending(client):
        return [each async for each in client.approvals(state="pending")]

    ollama.weights = {"qwen3:8b": 5 * GB, "qwen2.5-coder:7b": 5 * GB}
    ollama.model = (
        direct()
        .when(lambda prompt: prompt.tool_results, "Done.")
        .when("water the plants", call("schedule_task", text="Water them.", cron="0 9 * * 1"))
        .when("Fix the failing", call("edit_file", path="calc.py", old="a - b", new="a + b"))
        .when("", "It excludes.")
    )
    system.data, port = (
        Path(system.env["HOME"], ".local/share/shunter"),
        Folder(system.folder).port("up"),
    )
    script = "".join(blocks(ROOT / "docs" / "tutorial.md", "sh")).replace(UP, IN_A_SECOND_TERMINAL)
    script = script.replace("http://127.0.0.1:11434", ollama.url).replace("8700", str(port))
    env = {k: v for k, v in system.env.items() if k not in ("SHUNTER_CONFIG", "SHUNTER_DATA_DIR")}
    env |= GIT | {"PATH": f"{Path(sys.executable).parent}:{env['PATH']}"}

    approving = asyncio.create_task(approve_all())
    pipes = {"stdin": asyncio.subprocess.DEVNULL, "stdout": asyncio.subprocess.PIPE}
    shell = await asyncio.create_subprocess_exec(
        "bash", "-ec", script, cwd=ROOT, env=env, stderr=asyncio.subprocess.STDOUT, **pipes
    )
    said = (await shell.stdout.read()).decode()
    approving.cancel()
    await until(lambda: not Folder(system.data).supervised(), limit=120)

    assert await shell.wait() == 0, said
    assert said.count('"chat.completion"') == 2
    for text in (
        "It excludes.",
        "Training would run here.",
        "0 9 * * 1",
        "Verified",
        "\n+    return a + b",
    ):
        assert text in said


async def test_the_commented_events_are_those_of_a_real_task(stack):
    page = (ROOT / "docs" / "explanation" / "task-events.md").read_text()
    await stack.run(errands())
    id = await stack.submit(NEEDS_APPROVAL)
    await stack.answer(*await stack.pending())
    happened = [(each.type, each.lane) for each in await stack.finished(id)]
    assert re.findall(r"^\| `(.+?)` \| `(.+?)`", page, re.MULTILINE) == happened
