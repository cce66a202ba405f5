"""Tasks, their events, and the AI log."""

import base64
import time
import uuid
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

import httpx2

from shunter_schemas import (
    AiLogItem,
    Copy,
    DeadLetterView,
    Deletion,
    Envelope,
    Json,
    Page,
    Priority,
    TaskClosed,
    TaskState,
    TaskView,
    Turn,
)

from ._transport import ShunterError, Transport, given, path_of


class StreamedEvent(NamedTuple):
    seq: int
    """The event's place in the log. Pass it as `after` to resume."""
    event: Envelope


class Tasks(Transport):
    async def submit(
        self,
        text: str,
        *,
        task_id: str | None = None,
        project: str | None = None,
        conversation: str | None = None,
        priority: Priority | None = None,
        context: str | Sequence[Turn] | None = None,
        branches: Sequence[str] = (),
        metadata: Json | None = None,
        state: Json | None = None,
        reply: Json | None = None,
        free_chat: bool = False,
        attachments: Mapping[str, bytes] | None = None,
        kind: str | None = None,
        model: str | None = None,
        result_schema: Json | None = None,
        deadline: str | None = None,
        max_cost_usd: float | None = None,
        untrusted: bool = False,
        also_read: Sequence[str] = (),
    ) -> str:
        """Submit a task, and return its id. `reply` has the fields of a `StructuredReply`."""
        files = [
            {"name": name, "data": base64.b64encode(data).decode()}
            for name, data in (attachments or {}).items()
        ]
        body = {
            "text": text,
            "task_id": task_id,
            "project": project,
            "conversation": conversation,
            **given({"priority": priority}),
            "context": context if isinstance(context, str | None) else [dict(t) for t in context],
            "metadata": metadata,
            **given({"state": state, "reply": reply, "free_chat": free_chat or None}),
            **given({"untrusted": untrusted or None, "branches": list(branches) or None}),
            **given({"also_read": list(also_read) or None}),
            **given({"attachments": files or None, "kind": kind, "result_schema": result_schema}),
            **given({"model": model, "deadline": deadline, "max_cost_usd": max_cost_usd}),
        }
        once = {"Idempotency-Key": uuid.uuid4().hex}
        response = await self._request("POST", "/v1/tasks", json=body, headers=once)
        return str(response.json()["id"])

    async def run(self, /, text: str, **options: Any) -> TaskView:
        """Submit a task, with the options of `submit`, and wait for it to end."""
        return await self.wait(await self.submit(text, **options))

    async def wait(self, task_id: str) -> TaskView:
        """Wait for a task to end."""
        async for _ in self.events(task_id):
            pass
        return await self.task(task_id)

    async def task(self, task_id: str) -> TaskView:
        reply = await self._request("GET", path_of(task_id))
        return TaskView.model_validate_json(reply.content)

    async def cancel(self, task_id: str) -> TaskView:
        """Ask a task to stop. It closes a moment later: see `wait`."""
        reply = await self._request("POST", f"{path_of(task_id)}/cancel")
        return TaskView.model_validate_json(reply.content)

    async def steer(self, task_id: str, text: str) -> None:
        """Tell a running task more. It hears it at its next step."""
        await self._request("POST", f"{path_of(task_id)}/messages", json={"text": text})

    async def fork(
        self,
        task_id: str,
        at: int,
        *,
        model: str | None = None,
        prompts: Mapping[str, str] | None = None,
        text: str | None = None,
    ) -> str:
        """Start a task that reuses what this one had recorded by the sequence `at`."""
        body = {"at": at, "model": model, "prompts": dict(prompts or {}), "text": text}
        once = {"Idempotency-Key": uuid.uuid4().hex}
        reply = await self._request("POST", f"{path_of(task_id)}/fork", json=body, headers=once)
        return str(reply.json()["id"])

    async def delete_task(self, task_id: str) -> tuple[Copy, ...]:
        """Erase an ended task or outside call, and wait until that is done.

        Returns the copies that remain.
        """
        reply = await self._request("DELETE", path_of(task_id))
        deletion = Deletion.model_validate_json(reply.content)
        deadline = time.monotonic() + self._patience
        while time.monotonic() < deadline:
            if not await self._exists(task_id):
                return deletion.copies
            await self._http.sleep(0.2)
        raise ShunterError(f'Task "{task_id}" will be erased once the ailog worker gets to it.')

    async def _exists(self, id: str) -> bool:
        try:
            if id.startswith("_"):
                return bool([attempt async for attempt in self.ai_log(id)])
            return bool(await self.task(id))
        except ShunterError as error:
            if error.status == 404:
                return False
            raise

    def dead_letters(self) -> AsyncGenerator[DeadLetterView, None]:
        """Messages that kept failing their handler, newest first."""
        return self._pages("/v1/dead-letters", Page[DeadLetterView], {})

    async def dead_letter(self, id: int) -> DeadLetterView:
        reply = await self._request("GET", f"/v1/dead-letters/{id:d}")
        return DeadLetterView.model_validate_json(reply.content)

    async def redrive(self, id: int) -> str:
        """Go on with the task that a dead letter ended, as a fork, and return that one's id."""
        reply = await self._request("POST", f"/v1/dead-letters/{id:d}/redrive")
        return str(reply.json()["id"])

    def tasks(
        self,
        *,
        state: TaskState | None = None,
        project: str | None = None,
        conversation: str | None = None,
        query: str | None = None,
        since: datetime | None = None,
        before: datetime | None = None,
    ) -> AsyncGenerator[TaskView, None]:
        """Tasks, newest first. `query` has words that the id, text, answer or error must have."""
        filters = {"state": state, "project": project, "conversation": conversation}
        times = {name: t.isoformat() for name, t in (("since", since), ("before", before)) if t}
        return self._pages("/v1/tasks", Page[TaskView], filters | {"query": query} | times)

    def ai_log(
        self,
        task: str | None = None,
        *,
        id: int | None = None,
        status: str | None = None,
        action: str | None = None,
        model: str | None = None,
        caller: str | None = None,
        agent: str | None = None,
        project: str | None = None,
    ) -> AsyncGenerator[AiLogItem, None]:
        """Attempts at model calls: a task's in order, and otherwise newest first."""
        filters = {"task": task, "id": id, "status": status, "action": action, "model": model}
        filters |= {"caller": caller, "agent": agent, "project": project}
        return self._pages("/v1/ai-log", Page[AiLogItem], filters)

    def events(
        self, task_id: str | None = None, *, after: int | None = None
    ) -> AsyncGenerator[StreamedEvent, None]:
        """A task's events up to its closing one, or else all events from now on.

        A dropped connection is resumed, with nothing lost and nothing repeated.
        """
        path = f"{path_of(task_id)}/events" if task_id else "/v1/events"
        return self._resuming(path, {}, after, closes=bool(task_id))

    def follow(
        self,
        *,
        types: Sequence[str] = (),
        clients: Sequence[str] = (),
        all_clients: bool = False,
        after: int | None = None,
    ) -> AsyncGenerator[StreamedEvent, None]:
        """As `events()`, but only the `types` (as in `task.*`), of some `clients` or of all."""
        filters = {"type": types, "client": clients, "all_clients": all_clients}
        return self._resuming("/v1/events", filters, after, closes=False)

    async def history(self, task_id: str) -> AsyncGenerator[StreamedEvent, None]:
        """A task's lasting events so far, without waiting for more."""
        path = f"{path_of(task_id)}/events"
        try:
            async with self._stream(path, params={"follow": "false"}) as (_, messages):
                async for message in messages:
                    yield _streamed(message)
        except httpx2.TransportError as cause:
            raise ShunterError(f"The connection to {self._url} broke: {cause}") from None

    async def _resuming(
        self, path: str, filters: Json, after: int | None, *, closes: bool
    ) -> AsyncGenerator[StreamedEvent, None]:
        while True:
            headers = {} if after is None else {"Last-Event-ID": str(after)}
            with suppress(httpx2.TransportError):
                async with self._stream(path, params=filters, headers=headers) as (reply, messages):
                    if reply.status_code == 204:
                        return
                    after = int(reply.headers["X-Shunter-After"])
                    async for message in messages:
                        yield (streamed := _streamed(message))
                        after = streamed.seq
                        if closes and isinstance(streamed.event.data, TaskClosed):
                            return
            await self._http.sleep(0.2)


def _streamed(message: httpx2.ServerSentEvent) -> StreamedEvent:
    return StreamedEvent(int(message.id), Envelope.model_validate_json(message.data))
