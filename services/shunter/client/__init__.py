"""A typed client of the gateway.

>>> with Client("http://127.0.0.1:8700", token) as shunter:
...     print(shunter.run("What does a mutex do?").answer)
"""

import uuid
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any, Literal

import httpx2

from shunter_schemas import (
    ActionView,
    ApprovalState,
    ApprovalView,
    Conversation,
    ConversationView,
    Json,
    Memory,
    Page,
    Priority,
    Schedule,
    TurnView,
)

from ._access import Access
from ._resources import Resources
from ._tasks import StreamedEvent, Tasks
from ._transport import SILENCE, ShunterError, given, path_of, quoted_path

__all__ = ["Client", "ShunterError", "StreamedEvent"]


class Client(Tasks, Access, Resources):
    """Requests are repeated through an outage of up to `patience` seconds, and never act twice."""

    def set_up_conversation(self, id: str, **setup: Any) -> Conversation:
        """Give a conversation, new or not, the fields of a `Setup`."""
        reply = self._request("PUT", path_of(id, "conversations"), json=setup)
        return Conversation.model_validate_json(reply.content)

    def conversation(self, id: str) -> Conversation:
        reply = self._request("GET", path_of(id, "conversations"))
        return Conversation.model_validate_json(reply.content)

    def conversations(self) -> Iterator[ConversationView]:
        """The most recently active first."""
        return self._pages("/v1/conversations", Page[ConversationView], {})

    def turns(self, conversation: str) -> Iterator[TurnView]:
        """The turns that have ended, oldest first."""
        return self._pages(f"{path_of(conversation, 'conversations')}/turns", Page[TurnView], {})

    def delete_conversation(self, id: str) -> None:
        self._request("DELETE", path_of(id, "conversations"))

    def action(
        self,
        name: str,
        input: Any,
        variables: Json | None = None,
        *,
        project: str | None = None,
        priority: Priority | None = None,
    ) -> Any:
        """Run a named action, and return its result."""
        id = uuid.uuid4().hex
        body = {"input": input, "variables": variables or {}, "task_id": id}
        try:
            reply = self._request(
                "POST",
                path_of(name, "actions"),
                json=body | given({"project": project, "priority": priority}),
                timeout=httpx2.Timeout(SILENCE, read=None),
            )
        except KeyboardInterrupt:
            with suppress(ShunterError):
                self.cancel(id)
            raise
        return reply.json()["result"]

    def actions(self) -> list[ActionView]:
        return list(self._pages("/v1/actions", Page[ActionView], {}))

    def approvals(
        self, *, state: ApprovalState | None = None, task: str | None = None
    ) -> Iterator[ApprovalView]:
        """Requests and notes: the pending ones oldest first, and otherwise newest first."""
        return self._pages("/v1/approvals", Page[ApprovalView], {"state": state, "task": task})

    def approval(self, id: str) -> ApprovalView:
        return ApprovalView.model_validate_json(
            self._request("GET", quoted_path("approvals", id)).content
        )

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
        always: bool = False,
        approver: str | None = None,
    ) -> ApprovalView:
        """Answer a request. If it already has an answer, the error's status is 409."""
        body = {"decision": decision, "reason": reason, "answer": answer, "approver": approver}
        edit = {"arguments": arguments, "instruction": instruction, "for_task": for_task}
        standing = given({"always": always or None})
        reply = self._request("POST", quoted_path("approvals", id), json=body | edit | standing)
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
        missed: Literal["all", "latest"] = "latest",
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
        self._request("DELETE", quoted_path("schedules", id))

    def memories(self, *, project: str | None = None, query: str | None = None) -> Iterator[Memory]:
        """Lessons and preferences, newest first."""
        return self._pages("/v1/memories", Page[Memory], {"project": project, "query": query})

    def delete_memory(self, id: int) -> None:
        self._request("DELETE", quoted_path("memories", str(id)))
