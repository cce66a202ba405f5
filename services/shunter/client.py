"""A typed client of the gateway.

>>> with Client("http://127.0.0.1:8700", token) as shunter:
...     print(shunter.run("What does a mutex do?").answer)
"""

import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, Literal, NamedTuple, Self, TypeVar
from urllib.parse import quote

import httpx

from shunter_schemas import (
    ActionView,
    AiLogItem,
    ApprovalState,
    ApprovalView,
    Conversation,
    ConversationView,
    Costs,
    Envelope,
    GpuView,
    Json,
    Memory,
    Model,
    Page,
    Priority,
    Schedule,
    Setting,
    TaskClosed,
    TaskState,
    TaskView,
    Turn,
    TurnView,
    check_id,
)

__all__ = ["Client", "ShunterError", "StreamedEvent"]

_Item = TypeVar("_Item", bound=Model)
_SILENCE = 35  # The gateway pings an idle stream, so this much silence is a dead connection.


class ShunterError(Exception):
    """The gateway refused a request, or can't be reached (then `status` is None)."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class StreamedEvent(NamedTuple):
    seq: int
    """The event's place in the log. Pass it as `after` to resume."""
    event: Envelope


class Client:
    """Requests are repeated through an outage of up to `patience` seconds, and never act twice."""

    def __init__(self, url: str, token: str, *, patience: float = 30) -> None:
        self._url = url
        self._patience = patience
        self._http = httpx.Client(
            base_url=url,
            headers={"Authorization": f"Bearer {token}"},
            timeout=_SILENCE,
            # A proxy from the environment can't reach this machine's loopback.
            trust_env=httpx.URL(url).host not in ("127.0.0.1", "localhost", "::1"),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def submit(
        self,
        text: str,
        *,
        task_id: str | None = None,
        project: str | None = None,
        conversation: str | None = None,
        priority: Priority = "foreground",
        context: str | Sequence[Turn] | None = None,
        metadata: Json | None = None,
        state: Json | None = None,
        reply: Json | None = None,
        free_chat: bool = False,
    ) -> str:
        """Submit a task, and return its id. `reply` has the fields of a `StructuredReply`."""
        body = {
            "text": text,
            "task_id": task_id,
            "project": project,
            "conversation": conversation,
            "priority": priority,
            "context": context if isinstance(context, str | None) else [dict(t) for t in context],
            "metadata": metadata,
            **_given({"state": state, "reply": reply, "free_chat": free_chat or None}),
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
        return TaskView.model_validate_json(self._request("GET", _path(task_id)).content)

    def cancel(self, task_id: str) -> TaskView:
        """Ask a task to stop. It closes a moment later: see `wait`."""
        reply = self._request("POST", f"{_path(task_id)}/cancel")
        return TaskView.model_validate_json(reply.content)

    def tasks(
        self,
        *,
        state: TaskState | None = None,
        project: str | None = None,
        conversation: str | None = None,
    ) -> Iterator[TaskView]:
        """Tasks, newest first."""
        filters = {"state": state, "project": project, "conversation": conversation}
        return self._pages("/v1/tasks", Page[TaskView], filters)

    def set_up_conversation(self, id: str, **setup: Any) -> Conversation:
        """Give a conversation, new or not, the fields of a `Setup`."""
        reply = self._request("PUT", _path(id, "conversations"), json=setup)
        return Conversation.model_validate_json(reply.content)

    def conversation(self, id: str) -> Conversation:
        reply = self._request("GET", _path(id, "conversations"))
        return Conversation.model_validate_json(reply.content)

    def conversations(self) -> Iterator[ConversationView]:
        """The most recently active first."""
        return self._pages("/v1/conversations", Page[ConversationView], {})

    def turns(self, conversation: str) -> Iterator[TurnView]:
        """The turns that have ended, oldest first."""
        return self._pages(f"{_path(conversation, 'conversations')}/turns", Page[TurnView], {})

    def delete_conversation(self, id: str) -> None:
        self._request("DELETE", _path(id, "conversations"))

    def action(
        self,
        name: str,
        input: Any,
        variables: Json | None = None,
        *,
        project: str | None = None,
        priority: Priority = "foreground",
    ) -> Any:
        """Run a named action, and return its result."""
        id = uuid.uuid4().hex
        body = {"input": input, "variables": variables or {}, "task_id": id}
        try:
            reply = self._request(
                "POST",
                _path(name, "actions"),
                json=body | {"project": project, "priority": priority},
                timeout=httpx.Timeout(_SILENCE, read=None),
            )
        except KeyboardInterrupt:
            with suppress(ShunterError):
                self.cancel(id)
            raise
        return reply.json()["result"]

    def actions(self) -> list[ActionView]:
        return list(self._pages("/v1/actions", Page[ActionView], {}))

    def ai_log(
        self,
        task: str | None = None,
        *,
        id: int | None = None,
        status: str | None = None,
        action: str | None = None,
        model: str | None = None,
    ) -> Iterator[AiLogItem]:
        """Attempts at model calls: a task's in order, and otherwise newest first."""
        filters = {"task": task, "id": id, "status": status, "action": action, "model": model}
        return self._pages("/v1/ai-log", Page[AiLogItem], filters)

    def approvals(
        self, *, state: ApprovalState | None = None, task: str | None = None
    ) -> Iterator[ApprovalView]:
        """Requests and notes: the pending ones oldest first, and otherwise newest first."""
        return self._pages("/v1/approvals", Page[ApprovalView], {"state": state, "task": task})

    def approval(self, id: str) -> ApprovalView:
        return ApprovalView.model_validate_json(self._request("GET", _at("approvals", id)).content)

    def decide(
        self,
        id: str,
        decision: Literal["approve", "reject", "edit"],
        *,
        reason: str | None = None,
        arguments: Json | None = None,
        instruction: str | None = None,
        answer: str | None = None,
        for_task: bool = False,
        approver: str | None = None,
    ) -> ApprovalView:
        """Answer a request. If it already has an answer, the error's status is 409."""
        body = {"decision": decision, "reason": reason, "answer": answer, "approver": approver}
        edit = {"arguments": arguments, "instruction": instruction, "for_task": for_task}
        reply = self._request("POST", _at("approvals", id), json=body | edit)
        return ApprovalView.model_validate_json(reply.content)

    def schedule(
        self,
        text: str,
        *,
        at: datetime | str | None = None,
        cron: str | None = None,
        timezone: str = "UTC",
        id: str | None = None,
        project: str | None = None,
        priority: Priority = "background",
        metadata: Json | None = None,
        missed: Literal["all", "latest"] = "all",
    ) -> Schedule:
        """Have a task submitted once `at` a time, or by `cron`."""
        when = {"at": at and str(at), "cron": cron, "timezone": timezone, "missed": missed}
        task = {"text": text, "project": project, "priority": priority, "metadata": metadata}
        once = {"Idempotency-Key": uuid.uuid4().hex}
        reply = self._request(
            "POST", "/v1/schedules", json={"id": id, **when, **task}, headers=once
        )
        return Schedule.model_validate_json(reply.content)

    def schedules(self) -> list[Schedule]:
        return list(self._pages("/v1/schedules", Page[Schedule], {}))

    def delete_schedule(self, id: str) -> None:
        self._request("DELETE", _at("schedules", id))

    def memories(self, *, project: str | None = None, query: str | None = None) -> Iterator[Memory]:
        """Lessons and preferences, newest first."""
        return self._pages("/v1/memories", Page[Memory], {"project": project, "query": query})

    def delete_memory(self, id: int) -> None:
        self._request("DELETE", _at("memories", str(id)))

    def settings(self, *, client: str | None = None, project: str | None = None) -> list[Setting]:
        """The values that hold globally, for a client, or for a project."""
        scope = {"client": client, "project": project}
        return list(self._pages("/v1/settings", Page[Setting], scope))

    def change_settings(
        self, changes: Json, *, client: str | None = None, project: str | None = None
    ) -> list[Setting]:
        """Override settings in a scope. None removes an override."""
        scope = _given({"client": client, "project": project})
        reply = self._request("PATCH", "/v1/settings", json=changes, params=scope)
        return list(Page[Setting].model_validate_json(reply.content).items)

    def gpus(self) -> list[GpuView]:
        """Every GPU, with its models and its queue."""
        return list(self._pages("/v1/gpus", Page[GpuView], {}))

    def costs(self, month: str | None = None) -> Costs:
        """The spending in a month, as in 2026-01; by default in this one."""
        reply = self._request("GET", "/v1/costs", params={"month": month} if month else {})
        return Costs.model_validate_json(reply.content)

    def events(
        self, task_id: str | None = None, *, after: int | None = None
    ) -> Iterator[StreamedEvent]:
        """A task's events up to its closing one, or else all events from now on.

        A dropped connection is resumed, with nothing lost and nothing repeated.
        """
        path = f"{_path(task_id)}/events" if task_id else "/v1/events"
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
            except httpx.TransportError:
                pass
            finally:
                response.close()
            time.sleep(0.2)

    def history(self, task_id: str) -> Iterator[StreamedEvent]:
        """A task's lasting events so far, without waiting for more."""
        path = f"{_path(task_id)}/events"
        response = self._request("GET", path, stream=True, params={"follow": "false"})
        try:
            yield from _events(response)
        except httpx.TransportError as cause:
            raise ShunterError(f"The connection to {self._url} broke: {cause}") from None
        finally:
            response.close()

    def _pages(self, path: str, page_type: type[Page[_Item]], filters: Json) -> Iterator[_Item]:
        params = _given(filters)
        while True:
            page = page_type.model_validate_json(self._request("GET", path, params=params).content)
            yield from page.items
            if page.next is None:
                return
            params["cursor"] = page.next

    def _request(
        self, method: str, path: str, *, stream: bool = False, **options: Any
    ) -> httpx.Response:
        deadline = time.monotonic() + self._patience
        while True:
            try:
                request = self._http.build_request(method, path, **options)
                response = self._http.send(request, stream=stream)
                if response.is_success:
                    return response
                response.read()
                error = ShunterError(_detail(response), response.status_code)
                if "X-Shunter-Task" in response.headers:  # It is that task's failure: no outage.
                    raise error
            except httpx.TransportError as cause:
                error = ShunterError(f"Can't reach Shunter at {self._url}: {cause}")
            if error.status not in (None, 502, 503, 504) or time.monotonic() >= deadline:
                raise error
            time.sleep(0.5)


def _path(id: str, collection: str = "tasks") -> str:
    try:
        return f"/v1/{collection}/{check_id(id)}"
    except ValueError as error:
        raise ShunterError(f"{error}.", 422) from None


def _at(collection: str, id: str) -> str:
    if not id.strip("."):
        raise ShunterError(f"{id!r} is not a valid id.", 422)
    return f"/v1/{collection}/{quote(id, safe='')}"


def _given(values: Json) -> Json:
    return {name: value for name, value in values.items() if value is not None}


def _detail(response: httpx.Response) -> str:
    if response.headers.get("content-type") == "application/problem+json":
        return str(response.json()["detail"])
    return f"{response.url} answered {response.status_code} {response.reason_phrase}."


def _events(response: httpx.Response) -> Iterator[StreamedEvent]:
    # Not by `iter_lines`, which would also end a line at a U+2028 in somebody's text.
    rest = b""
    for chunk in response.iter_bytes():
        *frames, rest = (rest + chunk).split(b"\n\n")
        for frame in frames:
            lines = (line.partition(b": ") for line in frame.split(b"\n"))
            fields = {name.decode(): value for name, _, value in lines}
            if "id" in fields:
                yield StreamedEvent(int(fields["id"]), Envelope.model_validate_json(fields["data"]))
