"""The world outside Shunter: a model server that can fall ill, a bank, a repository, programs."""

import asyncio
import re
import subprocess
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from aiohttp import web

from shunter.local.folder import Folder
from shunter.repository.git import ISOLATED
from shunter.testing import Prompt, Reply, ScriptedModel, call, error, goals, triage

from ..painter import painter
from .evidence import Evidence, Json

TASKS = ("question", "payment", "survey", "paid", "edit", "job")
KINDS = (*TASKS, "call", "lease", "batch", "paint")
REPLY = "It is done now."
EDITED = "first second end\n"
"""What `notes.txt` holds on the branch of an edit or of a job."""
HALF_EDITED = "first end\n"
PAID_CALL_USD = 0.004
"""About what a paid call costs. It reserves five times as much."""

_TASK = re.compile(rf"\b({'|'.join(KINDS)})-\d+")
_PACE = 0.03
_STALL = 5
_BANK_SECONDS = 0.3
_AGENT = '#!/bin/sh\nsleep 0.5\nsed -i "s/end/first second end/" notes.txt\n'
_STEPS = {
    # An edit that ran twice would leave its word twice.
    "edit": [
        call("edit_file", path="notes.txt", old="end", new="first end"),
        call("run_command", command="sleep 0.5; cat notes.txt"),
        call("edit_file", path="notes.txt", old="end", new="second end"),
    ],
    "job": [call("change_code", instructions="Add the words.")],
}


class Outside:
    def __init__(self, evidence: Evidence) -> None:
        self.illness: Literal["fails", "stalls"] | None = None
        self._evidence = evidence
        self._model = ScriptedModel()
        for schema in (None, "triage", "decompose", "plan"):
            self._model.when("", self._reply, schema=schema)

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[Json]:
        """Gives the tables of a config that uses it."""
        bank = web.Application()
        bank.add_routes([web.post("/pay", self._pay), web.get("/rate", self._rate)])
        await (runner := web.AppRunner(bank, shutdown_timeout=1)).setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        try:
            with self._model.serve() as url, TemporaryDirectory(prefix="shunter-") as folder:
                bank_url = f"http://127.0.0.1:{runner.addresses[0][1]}"
                with self._programs(Path(folder)) as programs:
                    yield self._config(url, bank_url) | _repository(Path(folder)) | programs
        finally:
            await runner.cleanup()

    @contextmanager
    def _programs(self, folder: Path) -> Iterator[Json]:
        """Two programs, of which only one fits beside the model."""
        ports, tables = Folder(folder), {}
        with ExitStack() as running:
            for name in ("left", "right"):
                journal = folder / f"{name}.jsonl"
                url = running.enter_context(painter(ports.port(f"{name}-own"), journal))
                port = ports.port(name)
                tables[name] = {"kind": "comfyui", "url": url, "port": port, "vram_gb": 5}
                self._evidence.programs[f"http://127.0.0.1:{port}"] = journal
            yield {"programs": tables}

    def _config(self, model_url: str, bank_url: str) -> Json:
        served = {"api_base": model_url, "timeout": 4, "usd_per_million_input": 0}
        paid = {"usd_per_million_output": 1000, "max_output_tokens": 20}
        payment = {"properties": {"task": {"type": "string"}, "amount": {"type": "integer"}}}
        return {
            "gpus": {"card": {"vram_gb": 24}},
            "models": {
                "local": served
                | {"id": "openai/local", "gpu": "card", "slots": 8, "usd_per_million_output": 0}
                | {"vram_gb": 16},
                "paid": served | {"id": "openai/paid", "requests_per_minute": 6000, **paid},
            },
            "tiers": {"local_standard": "local"},
            "http_tools": {
                "pay": {"description": "Pay.", "method": "POST", "url": f"{bank_url}/pay"}
                | {"parameters": payment},
                "rate": {"description": "The rate.", "method": "GET", "url": f"{bank_url}/rate"}
                | {"cache": True},
            },
            "settings": {"monthly_budget_usd": self._evidence.budget_usd},
        }

    def _reply(self, prompt: Prompt) -> Reply:
        found = _TASK.search(prompt.text)
        assert found
        self._evidence.model_requests.append(found[0])
        self._evidence.last_requested[found[0]] = time.monotonic()
        if self.illness == "fails":
            return error(503)
        words = _words(prompt, found[0], found[1])
        return replace(words, delay=_STALL if self.illness == "stalls" else _PACE)

    async def _pay(self, request: web.Request) -> web.Response:
        self._evidence.effects.append(await request.json())
        await asyncio.sleep(_BANK_SECONDS)  # A crash now leaves the outcome unknown.
        return web.Response(text="Paid.")

    async def _rate(self, request: web.Request) -> web.Response:
        return web.Response(text="4%")


def _repository(folder: Path) -> Json:
    """The tables of a project, and of a coding agent that is a script."""
    (project := folder / "project").mkdir()
    (project / "notes.txt").write_text("end\n")
    for command in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "Begin the notes"]):
        subprocess.run(["git", *command], cwd=project, env=ISOLATED, check=True)
    (agent := folder / "bin" / "agent").parent.mkdir()
    agent.write_text(_AGENT)
    agent.chmod(0o755)
    return {
        "projects": {"notes": {"path": str(project), "verify": "grep second notes.txt"}},
        "coding": {"agents": {"script": {"kind": "aider", "command": str(agent)}}},
    }


def _words(prompt: Prompt, task: str, kind: str) -> Reply:
    match prompt.schema:
        case "triage":
            return triage("simple_query" if kind == "question" else "complex_task")
        case "decompose":
            return goals(a=[], b=[], c=["a", "b"]) if kind == "survey" else goals(a=[])
        case "plan":
            return Reply('{"steps": ["Do it"]}')
    if kind in _STEPS:
        return [*_STEPS[kind], Reply(REPLY)][min(len(prompt.tool_results), len(_STEPS[kind]))]
    if prompt.tools and not prompt.tool_results:
        return call("http__pay", task=task, amount=10) if kind == "payment" else call("http__rate")
    return Reply(REPLY)
