"""The operations that every adapter is made of. Each needs the rights of its HTTP route."""

import uuid
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import Self

from fastapi import Request

from shunter.bus.queries import ask, request_timeout
from shunter_schemas import (
    ActionSubmission,
    Answer,
    ApprovalFilter,
    ApprovalView,
    CountTasks,
    ListApprovals,
    ListTasks,
    Page,
    Submission,
    TaskFilter,
    TaskView,
)

from .. import tasks
from ..auth.identity import count_request
from ..auth.rights import Identity
from ..context import GatewayContext
from ..routes.approvals import answer_with
from . import following


@dataclass(frozen=True)
class Agent:
    who: Identity
    bus: GatewayContext
    url: str = ""
    """Where people reach the gateway."""
    traceparent: str | None = None

    @classmethod
    def of(cls, request: Request, who: Identity, bus: GatewayContext) -> Self:
        url = str(bus.config.public_url or request.base_url).rstrip("/")
        return cls(who, bus, url, request.headers.get("traceparent"))

    async def submit(
        self, asked: Submission | ActionSubmission, key: str | None = None, *, counted: bool = False
    ) -> str:
        """`counted`: the request has counted against the key's limit already."""
        self.who.check_route(route := "POST /v1/tasks")
        if not counted:
            await count_request(self.bus, self.who, route)
        asked = asked.model_copy(update={"priority": self.who.at_most(asked.priority)})
        whose = self.traceparent, self.who.principal
        async with request_timeout():
            key = key or uuid.uuid4().hex
            return await self.bus.admission.admit(self.who.client, asked, key, *whose)

    def check_may_follow(self) -> None:
        """Ask before a task is submitted whose answer the caller is to get."""
        self.who.require("Following a task to its answer", "read")

    async def task(self, id: str) -> TaskView:
        self.who.check_route("GET /v1/tasks/{id}")
        return await tasks.view_of(self.bus.log, self.who.client, id)

    async def tasks(self, which: TaskFilter) -> Page[TaskView]:
        self.who.check_route("GET /v1/tasks")
        return await ask(self.bus.log.nc, ListTasks(client=self.who.client, **dict(which)))

    async def count_tasks(self, which: TaskFilter) -> int:
        self.who.check_route("GET /v1/tasks")
        return (await ask(self.bus.log.nc, CountTasks(client=self.who.client, **dict(which)))).count

    async def cancel(self, id: str) -> TaskView:
        self.who.check_route("POST /v1/tasks/{id}/cancel")
        return await tasks.cancel(self.who, self.bus, id)

    async def steer(self, id: str, text: str) -> None:
        self.who.check_route(route := "POST /v1/tasks/{id}/messages")
        await count_request(self.bus, self.who, route)
        await tasks.steer(self.bus, self.who.client, id, text)

    async def approvals(self, which: ApprovalFilter) -> Page[ApprovalView]:
        self.who.check_route("GET /v1/approvals")
        return await ask(self.bus.log.nc, ListApprovals(client=self.who.client, **dict(which)))

    async def pending(self, task: str) -> tuple[ApprovalView, ...]:
        self.who.check_route("GET /v1/approvals")
        return await following.pending(self.bus.log, self.who.client, task)

    async def requests(self, task: str) -> tuple[ApprovalView, ...]:
        self.who.check_route("GET /v1/approvals")
        return await following.requests(self.bus.log, self.who.client, task)

    async def decide(self, id: str, answer: Answer) -> ApprovalView:
        self.who.check_route("POST /v1/approvals/{id}")
        return await answer_with(self.who, self.bus, id, answer)

    async def now(self) -> int:
        """A place in the log, from which `updates` can go on."""
        async with request_timeout():
            return await self.bus.log.end()

    def updates(
        self, id: str, after: int = 0, *, live: bool = False
    ) -> AsyncGenerator[following.Update, None]:
        self.check_may_follow()
        return following.updates(self.bus, self.who.client, id, after, live)

    def link_to(self, approval: ApprovalView) -> str:
        """The page on which a person answers it."""
        return f"{self.url}/ui/@{self.who.client}/approvals/{approval.id}"
