"""Jules, over REST. It works on its own copy of the repository, and sends back a patch.

It is never asked to open a pull request: that would push what has no approval and no `verify`.
"""

import asyncio
import time
from decimal import Decimal
from typing import Any

import httpx2

from shunter.base.text import parse_json, shortened
from shunter_schemas import Json

from ..decide import agent_failed
from .assignment import Assignment

_OUTAGE_POLLS = 60
_MOST_PAGES = 10
_GO_ON = "Nobody can answer. Decide for yourself, and finish the task."


class _Unanswered(Exception):
    """The next poll may do better."""


async def work(job: Assignment) -> None:
    headers = {"X-Goog-Api-Key": job.agent.api_key or ""}
    async with httpx2.AsyncClient(base_url=job.agent.url, headers=headers, timeout=60) as http:
        await _Session(job, http).follow()


class _Session:
    def __init__(self, job: Assignment, http: httpx2.AsyncClient) -> None:
        self._job = job
        self._http = http
        self._name: str | None = None
        self._may_exist = job.adopted
        self._seen: set[str] = set()
        self._answered = -1

    async def follow(self) -> None:
        used, misses = 0.0, 0
        while used < self._job.deadline.seconds:
            began, state = time.monotonic(), None
            try:
                state, misses = await self._poll(), 0
            except _Unanswered as error:
                if (misses := misses + 1) >= _OUTAGE_POLLS:
                    raise agent_failed("error", f"Jules does not answer: {error}") from None
            if state in ("COMPLETED", "FAILED"):
                return
            await asyncio.sleep(self._job.poll_seconds)
            used += 0 if state == "QUEUED" else time.monotonic() - began
        raise TimeoutError

    async def _poll(self) -> str:
        self._name = name = self._name or await self._open()
        session = await self._call("GET", name)
        self._job.report.url = session.get("url")
        for activity in await self._list(f"{name}/activities", "activities"):
            if activity["name"] not in self._seen:
                self._seen.add(activity["name"])
                self._tell(activity)
        state = str(session.get("state"))
        if state == "COMPLETED":
            self._take_patch(session.get("outputs", ()))
        elif state == "FAILED":
            raise agent_failed("error", self._job.report.failure or "Its session failed.")
        elif state == "AWAITING_PLAN_APPROVAL":  # The job has its approval.
            await self._call("POST", f"{name}:approvePlan", json={})
        elif state == "AWAITING_USER_FEEDBACK" and self._answered < len(self._seen):
            await self._call("POST", f"{name}:sendMessage", json={"prompt": _GO_ON})
            self._answered = len(self._seen) + 1  # The answer is an activity too.
        return state

    async def _open(self) -> str:
        """Creating has no idempotency key, so the title tells whether it has happened."""
        job = self._job
        for session in await self._list("sessions", "sessions") if self._may_exist else ():
            if session.get("title") == job.name:
                return f"sessions/{session['name'].rpartition('/')[2]}"
        source = {
            "source": job.project.jules_source,
            "githubRepoContext": {"startingBranch": job.project.base_branch},
        }
        body = {"title": job.name, "prompt": job.prompt, "sourceContext": source}
        self._may_exist = True
        session = await self._call("POST", "sessions", json=body)
        return f"sessions/{session['name'].rpartition('/')[2]}"

    def _tell(self, activity: Json) -> None:
        say = self._job.say
        match activity:
            case {"planGenerated": {"plan": {"steps": list(steps)}}}:
                say("progress", "\n".join(f"- {step.get('title')}" for step in steps))
            case {"progressUpdated": {"title": text}} | {"agentMessaged": {"agentMessage": text}}:
                say("progress", text)
            case {"sessionFailed": {"reason": reason}}:
                self._job.report.failure = reason
        for artifact in activity.get("artifacts", ()):
            if command := artifact.get("bashOutput", {}).get("command"):
                say("command", command.strip())
        self._take_patch(activity.get("artifacts", ()))

    def _take_patch(self, holders: list[Json]) -> None:
        """Each patch is the whole change so far."""
        for holder in holders:
            match holder:
                case {"changeSet": {"gitPatch": {"unidiffPatch": str(patch)}}}:
                    known = set((self._job.report.patch or "").split("\n"))
                    for line in patch.split("\n"):
                        if line.startswith("+++ b/") and line not in known:
                            self._job.say("file_written", line.removeprefix("+++ b/"))
                    self._job.report.patch = patch

    async def _list(self, path: str, key: str) -> list[Json]:
        items: list[Json] = []
        query: Json = {"pageSize": 100}
        for _ in range(_MOST_PAGES):
            page = await self._call("GET", path, params=query)
            items += page.get(key, ())
            if not (token := page.get("nextPageToken")):
                break
            query["pageToken"] = token
        return items

    async def _call(self, method: str, path: str, **options: Any) -> Json:
        try:
            response = await self._http.request(method, path, **options)
        except httpx2.TransportError as error:
            raise _Unanswered(repr(error)) from None
        status = response.status_code
        problem = f"HTTP {status}: {shortened(response.text, 500)}"
        # A new session may be unknown for a moment. A refused one, for its quota say, fails over.
        if status >= 500 or (method == "GET" and status in (404, 429)):
            raise _Unanswered(problem)
        if not response.is_success:
            if self._name is None and method == "POST":
                self._job.report.cost_usd, self._job.report.ended = Decimal(0), True
            raise agent_failed("error", f"Jules answered with {problem}")
        try:
            return dict(parse_json(response.content or b"{}"))
        except ValueError:
            raise _Unanswered(problem) from None
