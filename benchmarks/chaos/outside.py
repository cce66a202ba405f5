"""The world outside Shunter: a model server that can be made ill, and a bank that counts."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Literal

from aiohttp import web

from shunter.testing import Prompt, Reply, ScriptedModel, call, error, goals, triage

from .evidence import Evidence, Json

KINDS = ("question", "payment", "survey", "paid")
PAID_CALL_USD = 0.004
"""About what a paid call costs. It reserves five times as much."""

_TASK = re.compile(rf"\b({'|'.join(KINDS)})-\d+")
_PACE = 0.03
_STALL = 5
_BANK_SECONDS = 0.3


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
            with self._model.serve() as url:
                yield self._config(url, f"http://127.0.0.1:{runner.addresses[0][1]}")
        finally:
            await runner.cleanup()

    def _config(self, model_url: str, bank_url: str) -> Json:
        served = {"api_base": model_url, "timeout": 4, "usd_per_million_input": 0}
        paid = {"usd_per_million_output": 1000, "max_output_tokens": 20}
        payment = {"properties": {"task": {"type": "string"}, "amount": {"type": "integer"}}}
        return {
            "gpus": {"card": {"vram_gb": 24}},
            "models": {
                "local": served
                | {"id": "openai/local", "gpu": "card", "slots": 8, "usd_per_million_output": 0},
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


def _words(prompt: Prompt, task: str, kind: str) -> Reply:
    match prompt.schema:
        case "triage":
            return triage("simple_query" if kind == "question" else "complex_task")
        case "decompose":
            return goals(a=[], b=[], c=["a", "b"]) if kind == "survey" else goals(a=[])
        case "plan":
            return Reply('{"steps": ["Do it"]}')
    if prompt.tools and not prompt.tool_results:
        return call("http__pay", task=task, amount=10) if kind == "payment" else call("http__rate")
    return Reply("It is done now.")
