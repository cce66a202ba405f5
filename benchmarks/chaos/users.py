"""People who submit, watch, cancel and approve, and who try again when a gateway fails them."""

import asyncio
import json
import random
from collections.abc import Sequence
from contextlib import suppress
from itertools import cycle

import aiohttp

from .evidence import Evidence, Json
from .outside import KINDS, TASKS

_WEIGHTS = (20, 28, 10, 20, 3, 2, 15, 2, 1, 4)
_CANCELLED, _SENT_TWICE = 0.12, 0.2
_CLOSING = (b"task.completed", b"task.failed", b"task.cancelled")
_OUTAGES = (aiohttp.ClientError, TimeoutError)
_PATIENCE = aiohttp.ClientTimeout(total=15)
_LONG = aiohttp.ClientTimeout(total=120)
_SILENCE = aiohttp.ClientTimeout(sock_connect=5, sock_read=15)


class Users:
    def __init__(
        self, http: aiohttp.ClientSession, gateways: Sequence[str], evidence: Evidence, seed: int
    ) -> None:
        self._http, self._gateways = http, cycle(gateways)
        self._evidence, self._seed = evidence, seed

    async def do_task(self, number: int) -> None:
        dice = random.Random(f"{self._seed}/{number}")
        kind = KINDS[number] if number < len(KINDS) else dice.choices(KINDS, _WEIGHTS)[0]
        task = {"task_id": (id := f"{kind}-{number}"), "text": f"Do {id}."}
        if kind not in TASKS:
            others = {"call": self._call, "lease": self._lease, "batch": self._batch}
            return await others.get(kind, self._paint)(id, dice)
        task |= {"project": "notes"} if kind in ("edit", "job") else {}
        if kind == "paid":
            await self.ask("PUT", f"/v1/conversations/{id}", {"model": "paid"})
            task["conversation"] = id
        for _ in range(1 + (number < len(KINDS) or dice.random() < _SENT_TWICE)):
            await self.ask("POST", "/v1/tasks", task)
        self._evidence.accepted.append(id)
        watching = asyncio.create_task(self.watch(id))
        try:
            if number >= len(KINDS) and dice.random() < _CANCELLED:
                await asyncio.sleep(dice.uniform(0, 3))
                await self.ask("POST", f"/v1/tasks/{id}/cancel")
            return await watching
        finally:
            watching.cancel()

    async def _call(self, id: str, dice: random.Random) -> None:
        """A program's streamed call through the GPU's queue. Some callers hang up."""
        body = {"model": "local", "messages": [{"role": "user", "content": id}], "stream": True}
        seconds = dice.uniform(0.01, 0.2) if dice.random() < _CANCELLED else 60
        url, patience = (
            next(self._gateways) + "/v1/chat/completions",
            aiohttp.ClientTimeout(seconds),
        )
        with suppress(*_OUTAGES):
            async with self._http.post(url, json=body, timeout=patience) as response:
                frames = [line[6:] for line in (await response.text()).splitlines() if "{" in line]
                if response.status == 200 and not any('"error"' in frame for frame in frames):
                    choices = (c for frame in frames for c in json.loads(frame).get("choices", ()))
                    text = "".join(choice["delta"].get("content") or "" for choice in choices)
                    self._evidence.replies[id] = text

    async def _lease(self, id: str, dice: random.Random) -> None:
        """Another program takes some of the GPU's memory. Some die without giving it back."""
        path = f"/v1/gpus/card/leases/{id}"
        while (await self.ask("PUT", path, {"gb": 4}))["state"] == "waiting":  # noqa: ASYNC110
            await asyncio.sleep(0.5)
        if dice.random() > _CANCELLED:
            await self.ask("DELETE", path)

    async def _batch(self, id: str, dice: random.Random) -> None:
        ids, results = [f"{id}{n:03}" for n in range(dice.randint(10, 80))], list[Json]()
        self._evidence.batches.append((ids, results))
        bodies = ({"model": "local", "messages": [{"role": "user", "content": id}]} for id in ids)
        lines = (json.dumps({"custom_id": i, "body": b}) for i, b in zip(ids, bodies, strict=True))
        file = await self.ask("POST", "/v1/files", upload="\n".join(lines))
        new = {"input_file_id": file["id"], "endpoint": "/v1/chat/completions"}
        path = f"/v1/batches/{(await self.ask('POST', '/v1/batches', new, once=id))['id']}"
        while (await self.ask("GET", path))["status"] != "completed":  # noqa: ASYNC110
            await asyncio.sleep(0.5)
        text = await self._text("GET", f"{path}/results")
        results += map(json.loads, text.splitlines())

    async def _paint(self, id: str, dice: random.Random) -> None:
        """A job is sent once, as nobody can tell whether one without an answer has arrived."""
        url, job = dice.choice(list(self._evidence.programs)), {"id": id, "seconds": dice.random()}
        with suppress(*_OUTAGES):
            async with self._http.post(f"{url}/prompt", json=job, timeout=_LONG) as response:
                if response.status == 200:
                    self._evidence.jobs.append(id)

    async def watch(self, task: str | None) -> None:
        """A task until it closes; or all tasks, until cancelled."""
        path, after = f"/v1/tasks/{task}/events" if task else "/v1/events", 0
        seen: list[int] = []
        self._evidence.readers.append((task, seen))
        while True:
            url, resume = next(self._gateways) + path, {"Last-Event-ID": str(after)}
            with suppress(*_OUTAGES):
                async with self._http.get(url, headers=resume, timeout=_SILENCE) as response:
                    while (frame := await response.content.readuntil(b"\n\n")).endswith(b"\n\n"):
                        if frame.startswith(b"id: "):
                            _, id, _, type, _ = frame.split(maxsplit=4)
                            after = int(id)
                            seen += [after] * (type != b"llm.delta")
                            if task and type in _CLOSING:
                                return
            await asyncio.sleep(0.3)

    async def answer_approvals(self) -> None:
        """Until cancelled. Each answer goes to two gateways at once."""
        while True:
            pending = (await self.ask("GET", "/v1/approvals?state=pending"))["items"]
            await asyncio.gather(*map(self._answer, pending), asyncio.sleep(0.3))

    async def _answer(self, request: Json) -> None:
        luck = random.Random(f"{self._seed}/{request['task']}").random()
        answer: Json = {"decision": "approve"}
        # To approve an unknown outcome would be to ask for a second effect.
        if request["action_type"] == "unknown_outcome" or luck < 0.2:
            answer = {"decision": "reject"}
        elif request["action_type"] not in ("cloud_spend", "code_change") and luck < 0.4:
            answer = {"decision": "edit", "arguments": {"task": request["task"], "amount": 7}}
        self._evidence.answers.append((request, answer))
        await asyncio.gather(
            *(self.ask("POST", f"/v1/approvals/{request['id']}", answer) for _ in "12")
        )

    async def ask(self, method: str, path: str, body: Json | None = None, **more: str) -> Json:
        document: Json = json.loads(await self._text(method, path, body, **more) or "{}")
        return document

    async def _text(
        self, method: str, path: str, body: Json | None = None, upload: str = "", once: str = ""
    ) -> str:
        """Any refusal but 409 and 507, and any 500, is a fault of Shunter's that ends the run."""
        headers = {"Idempotency-Key": once} if once else {}
        while True:
            url, form = next(self._gateways) + path, None
            if upload:
                form = aiohttp.FormData({"purpose": "batch"})
                form.add_field("file", upload, filename="lines.jsonl")
            with suppress(*_OUTAGES):
                async with self._http.request(
                    method, url, json=body, data=form, headers=headers, timeout=_PATIENCE
                ) as reply:
                    status, text = reply.status, await reply.text()
                if status < 300 or status == 409:
                    return text
                if status not in (503, 507):
                    raise RuntimeError(f"{method} {path} gave {status}: {text}")
            await asyncio.sleep(0.3)
