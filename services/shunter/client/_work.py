"""The client's methods for conversations, actions, approvals, schedules and memories."""

import asyncio
import uuid
from collections.abc import AsyncGenerator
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
    KnowledgeView,
    Memory,
    Page,
    Priority,
    Schedule,
    TurnView,
)

from ._tasks import Tasks
from ._transport import SILENCE, ShunterError, given, path_of, quoted_path


class Work(Tasks):
    async def set_up_conversation(self, /, id: str, **setup: Any) -> Conversation:
        """Give a conversation, new or not, the fields of a `Setup`."""
        reply = await self._request("PUT", path_of(id, "conversations"), json=setup)
        return Conversation.model_validate_json(reply.content)

    async def conversation(self, id: str) -> Conversation:
        reply = await self._request("GET", path_of(id, "conversations"))
        return Conversation.model_validate_json(reply.content)

    def conversations(self) -> AsyncGenerator[ConversationView, None]:
        """The most recently active first."""
        return self._pages("/v1/conversations", Page[ConversationView], {})

    def turns(self, conversation: str) -> AsyncGenerator[TurnView, None]:
        """The turns that have ended, oldest first."""
        return self._pages(f"{path_of(conversation, 'conversations')}/turns", Page[TurnView], {})

    async def clear_conversation_project(self, id: str) -> None:
        """Leave later messages without a project, until one of them names one."""
        await self._request("DELETE", f"{path_of(id, 'conversations')}/project")

    async def delete_conversation(self, id: str) -> None:
        await self._request("DELETE", path_of(id, "conversations"))

    async def action(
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
            reply = await self._request(
                "POST",
                path_of(name, "actions"),
                json=body | given({"project": project, "priority": priority}),
                timeout=httpx2.Timeout(SILENCE, read=None),
            )
        except (KeyboardInterrupt, asyncio.CancelledError):
            with suppress(ShunterError):
                await self.cancel(id)
            raise
        return reply.json()["result"]

    async def actions(self) -> list[ActionView]:
        return await self._all("/v1/actions", Page[ActionView], {})

    def approvals(
        self, *, state: ApprovalState | None = None, task: str | None = None
    ) -> AsyncGenerator[ApprovalView, None]:
        """Requests and notes: the pending ones oldest first, and otherwise newest first."""
        return self._pages("/v1/approvals", Page[ApprovalView], {"state": state, "task": task})

    async def approval(self, id: str) -> ApprovalView:
        reply = await self._request("GET", quoted_path("approvals", id))
        return ApprovalView.model_validate_json(reply.content)

    async def decide(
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
        reply = await self._request(
            "POST", quoted_path("approvals", id), json=body | edit | standing
        )
        return ApprovalView.model_validate_json(reply.content)

    async def schedule(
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
        reply = await self._request(
            "POST", "/v1/schedules", json={"id": id, **when, **task}, headers=once
        )
        return Schedule.model_validate_json(reply.content)

    async def schedules(self) -> list[Schedule]:
        return await self._all("/v1/schedules", Page[Schedule], {})

    async def run_schedule(self, id: str) -> str:
        """Submit its task now. Gives the task's id."""
        once = {"Idempotency-Key": uuid.uuid4().hex}
        reply = await self._request("POST", f"{quoted_path('schedules', id)}/run", headers=once)
        return str(reply.json()["id"])

    async def delete_schedule(self, id: str) -> None:
        await self._request("DELETE", quoted_path("schedules", id))

    async def knowledge(self) -> list[KnowledgeView]:
        """The sources of knowledge, and how far each has been indexed."""
        return await self._all("/v1/knowledge", Page[KnowledgeView], {})

    def memories(
        self, *, project: str | None = None, query: str | None = None
    ) -> AsyncGenerator[Memory, None]:
        """Lessons and preferences, newest first."""
        return self._pages("/v1/memories", Page[Memory], {"project": project, "query": query})

    async def delete_memory(self, id: int) -> None:
        await self._request("DELETE", quoted_path("memories", str(id)))
