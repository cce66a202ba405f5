"""A repository with a failing test, and agents that are shell scripts."""

import re
import subprocess
import sys

import pytest

from shunter.local import agents
from shunter.repository.git import ISOLATED
from shunter.testing import call
from shunter_schemas import CodingOutput, TaskClosed

from .scripts import doing, one_goal
from .waiting import until

BROKEN = "def add(a, b):\n    return a - b\n"
FIXED = "def add(a, b):\n    return a + b\n"
TEST = """import unittest

from calc import add


class Adding(unittest.TestCase):
    def test_two_and_two(self):
        self.assertEqual(add(2, 2), 4)
"""
VERIFY = "python -m unittest"
FIX = "sed -i 's/a - b/a + b/' calc.py"
CHANGE = call("change_code", instructions="Fix the failing test.", files=["calc.py"])
ASK_THE_MODEL = """python -c '
import json, os, urllib.request as web
text = "Make this change to the repository"
body = {"model": "any", "messages": [{"role": "user", "content": text}]}
headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
url = os.environ["OPENAI_API_BASE"] + "/chat/completions"
reply = json.load(web.urlopen(web.Request(url, json.dumps(body).encode(), headers)))
print(reply["choices"][0]["message"]["content"])'"""


def for_agents(*replies):
    """The goal asks for the change once, and the agents get these replies."""
    return (
        one_goal()
        .when("Make this change to the repository", *replies)
        .when("## Your goal", lambda prompt: prompt.last if prompt.tool_results else CHANGE)
        .when("", "A title")
    )


def git(folder, *arguments):
    env = ISOLATED | {"PATH": "/usr/local/bin:/usr/bin:/bin"}
    done = subprocess.run(["git", *arguments], cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def commit(folder, **files):
    for name, text in files.items():
        (folder / name).write_text(text)
    git(folder, "add", "--all")
    git(folder, "commit", "-m", "A commit")
    return git(folder, "rev-parse", "HEAD")


def fingerprint(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.fixture
def repository(project):
    git(project, "init", "--initial-branch=main")
    commit(project, **{"calc.py": BROKEN, "test_calc.py": TEST})
    return project


@pytest.fixture(scope="session")
def sandbox():
    agents.provide_sandbox(print)


@pytest.fixture
def script(tmp_path):
    """An agent's table for a shell script. It is run as Aider is, so its output is plain text."""
    (folder := tmp_path / "scripts").mkdir()

    def script(text, **table):
        file = folder / f"agent-{len(list(folder.iterdir()))}"
        file.write_text(f"#!/bin/sh\n{text}\n")
        file.chmod(0o755)
        return {"kind": "aider", "command": str(file), **table}

    return script


@pytest.fixture
def coding(stack, repository, sandbox):
    """Starts a system with these agents. Unless `settings` say so, a change needs no approval."""
    stack.tune(job_queue_poll=0.1, kubernetes_poll=0.1)

    async def coding(
        agents, model=None, *, project=(), settings=(), options=(), models=(), **table
    ):
        app = {"path": repository, "verify": VERIFY, "toolchains": [sys.prefix], **dict(project)}
        stack.model = model or doing(CHANGE)
        stack.use(stack.model, **dict(options))
        stack.configure(
            projects={"app": app},
            coding={"agents": agents, **table},
            settings={"require_approval": [], **dict(settings)},
            models=stack.config.models | dict(models),
        )
        await stack.run()
        await stack.start("coding")
        return stack

    return coding


def output(history, step="agent", attempt=None):
    """The lines of a step, each with its kind."""
    events = (e for e in history.of(CodingOutput) if attempt in (None, e.attempt))
    return [(e.kind, line) for e in events if e.step == step for line in e.text.split("\n")]


async def heard(stack, task, text, limit=60):
    async def so_far():
        history = await stack.history(task)
        assert text in said(history) or not history.of(TaskClosed), history.closing
        return text in said(history)

    await until(so_far, limit)


def said(history, **which):
    return "\n".join(text for _, text in output(history, **which))


def push(prompt):
    """A reply that pushes the branch which a job has made."""
    return call("push_branch", branch=re.search(r"on the branch (\S+),", prompt.text)[1])
