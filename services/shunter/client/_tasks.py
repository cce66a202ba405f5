"""Tasks, their events, and the AI log."""

import base64
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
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
    def submit(
        self,
        text: str,
        *,
        task_id: str | None = None,
        project: str | None = None,
        conversation: str | None = None,
        priority: Priority | None = None,
        context: str | Sequence[Turn] | None = None,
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
            **given({"attachments": files or None, "kind": kind, "result_schema": result_schema}),
            **given({"model": model, "deadline": deadline, "max_cost_usd": max_cost_usd}),
        }
        once = {"Idempotency-Key": uuid.uuid4().hex}
        return str(self._request("POST", "/v1/tasks", json=body, headers=once).json()["id"])

    def run(self, text: str, **options: Any) -> TaskView:
        """Submit a task, with the options of `submit`, and wait for it to end."""
        return self.wait(self.submit(text, **options))

    def wait(self, task_id: str) -> TaskView:
        """Wait for a task to end."""
        for _ in self.events(task_id):
            pass
        return self.task(task_id)

    def task(self, task_id: str) -> TaskView:
        return TaskView.model_validate_json(self._request("GET", path_of(task_id)).content)

    def cancel(self, task_id: str) -> TaskView:
        """Ask a task to stop. It closes a moment later: see `wait`."""
        reply = self._request("POST", f"{path_of(task_id)}/cancel")
        return TaskView.model_validate_json(reply.content)

    def steer(self, task_id: str, text: str) -> None:
        """Tell a running task more. It hears it at its next step."""
        self._request("POST", f"{path_of(task_id)}/messages", json={"text": text})

    def fork(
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
        reply = self._request("POST", f"{path_of(task_id)}/fork", json=body, headers=once)
        return str(reply.json()["id"])

    def delete_task(self, task_id: str) -> tuple[Copy, ...]:
        """Erase an ended task or outside call, and wait until that is done.

        Returns the copies that remain.
        """
        deletion = Deletion.model_validate_json(self._request("DELETE", path_of(task_id)).content)
        deadline = time.monotonic() + self._patience
        while time.monotonic() < deadline:
            if not self._exists(task_id):
                return deletion.copies
            time.sleep(0.2)
        raise ShunterError(f'Task "{task_id}" will be erased once the ailog worker gets to it.')

    def _exists(self, id: str) -> bool:
        try:
            return bool(next(self.ai_log(id), None) if id.startswith("_") else self.task(id))
        except ShunterError as error:
            if error.status == 404:
                return False
            raise

    def dead_letters(self) -> Iterator[DeadLetterView]:
        """Messages that kept failing their handler, newest first."""
        return self._pages("/v1/dead-letters", Page[DeadLetterView], {})

    def dead_letter(self, id: int) -> DeadLetterView:
        reply = self._request("GET", f"/v1/dead-letters/{id:d}")
        return DeadLetterView.model_validate_json(reply.content)

    def redrive(self, id: int) -> str:
        """Go on with the task that a dead letter ended, as a fork, and return that one's id."""
        return str(self._request("POST", f"/v1/dead-letters/{id:d}/redrive").json()["id"])

    def tasks(
        self,
        *,
        state: TaskState | None = None,
        project: str | None = None,
        conversation: str | None = None,
        query: str | None = None,
    ) -> Iterator[TaskView]:
        """Tasks, newest first. `query` has words that the id, text, answer or error must have."""
        filters = {"state": state, "project": project, "conversation": conversation}
        return self._pages("/v1/tasks", Page[TaskView], filters | {"query": query})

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
    ) -> Iterator[AiLogItem]:
        """Attempts at model calls: a task's in order, and otherwise newest first."""
        filters = {"task": task, "id": id, "status": status, "action": action, "model": model}
        filters |= {"caller": caller, "agent": agent, "project": project}
        return self._pages("/v1/ai-log", Page[AiLogItem], filters)

    def events(
        self, task_id: str | None = None, *, after: int | None = None
    ) -> Iterator[StreamedEvent]:
        """A task's events up to its closing one, or else all events from now on.

        A dropped connection is resumed, with nothing lost and nothing repeated.
        """
        path = f"{path_of(task_id)}/events" if task_id else "/v1/events"
        while True:
            headers = {} if after is None else {"Last-Event-ID": str(after)}
            response = self._request("GET", path, stream=True, headers=headers)
            try:
                if response.status_code == 204:
                    return
                after = int(response.headers["X-Shunter-After"])
                for streamed in _events(response):
                    yield streamed
                    after = streamed.seq
                    if task_id and isinstance(streamed.event.data, TaskClosed):
                        return
            except httpx2.TransportError:
                pass
            finally:
                response.close()
            time.sleep(0.2)

    def history(self, task_id: str) -> Iterator[StreamedEvent]:
        """A task's lasting events so far, without waiting for more."""
        path = f"{path_of(task_id)}/events"
        response = self._request("GET", path, stream=True, params={"follow": "false"})
        try:
            yield from _events(response)
        except httpx2.TransportError as cause:
            raise ShunterError(f"The connection to {self._url} broke: {cause}") from None
        finally:
            response.close()


def _events(response: httpx2.Response) -> Iterator[StreamedEvent]:
    for event in httpx2.EventSource(response, max_event_size=None):
        yield StreamedEvent(int(event.id), Envelope.model_validate_json(event.data))
