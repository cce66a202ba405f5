"""The rights that each route needs. A route that is not listed is for the admin token alone."""

from dataclasses import dataclass
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import Any, Literal, NamedTuple, TypeAlias

from shunter.base.errors import Forbidden, Malformed
from shunter.config.listeners import ListenerConfig
from shunter.config.root import DEFAULT_CLIENT
from shunter_schemas import Json, KeyRole, KeyView, NewKey, Principal, Priority, TaskSettings

Right: TypeAlias = KeyRole | Literal["clients", "system"]
"""A role; or to manage all clients, as a service key's admin does; or the admin token's own."""

_ANY: tuple[Right, ...] = ("submit", "read", "approve")
_MANAGING = (
    *(f"POST /ollama/api/{path}" for path in ("pull", "copy", "create", "blobs/{digest}")),
    "HEAD /ollama/api/blobs/{digest}",
    "DELETE /ollama/api/delete",
)
ROUTES: dict[str, tuple[Right, ...]] = {
    "POST /v1/tasks": ("submit",),
    "GET /v1/tasks": ("read",),
    "GET /v1/tasks/{id}": ("read",),
    "DELETE /v1/tasks/{id}": ("admin",),
    "GET /v1/tasks/{id}/events": ("read",),
    "POST /v1/tasks/{id}/cancel": ("submit",),
    "POST /v1/tasks/{id}/messages": ("submit",),
    "POST /v1/tasks/{id}/fork": ("submit",),
    "GET /v1/events": ("read",),
    "GET /v1/ai-log": ("read",),
    "GET /v1/conversations": ("read",),
    "GET /v1/conversations/{id}": ("read",),
    "PUT /v1/conversations/{id}": ("submit",),
    "DELETE /v1/conversations/{id}": ("submit",),
    "GET /v1/conversations/{id}/turns": ("read",),
    "DELETE /v1/conversations/{id}/project": ("submit",),
    "GET /v1/actions": _ANY,
    "POST /v1/actions/{name}": ("submit",),
    "GET /v1/approvals": ("read", "approve"),
    "GET /v1/approvals/{id}": ("read", "approve"),
    "POST /v1/approvals/{id}": ("approve",),
    "GET /v1/schedules": ("read",),
    "POST /v1/schedules": ("submit",),
    "POST /v1/schedules/{id}/run": ("submit",),
    "DELETE /v1/schedules/{id}": ("submit",),
    "GET /v1/knowledge": ("read",),
    "GET /v1/memories": ("read",),
    "DELETE /v1/memories/{id}": ("admin",),
    "GET /v1/settings": ("read",),
    "PATCH /v1/settings": ("admin",),
    "GET /v1/gpus": ("read",),
    "GET /v1/gpus/report": ("read",),
    "POST /v1/calls/{id}/cancel": ("admin",),
    "POST /v1/callers/{name}/cancel": ("admin",),
    "PUT /v1/gpus/{gpu}/leases/{id}": ("admin",),
    "DELETE /v1/gpus/{gpu}/leases/{id}": ("admin",),
    "GET /v1/costs": ("read",),
    "GET /v1/processes": ("read",),
    "GET /v1/dead-letters": ("admin",),
    "GET /v1/dead-letters/{id}": ("admin",),
    "POST /v1/dead-letters/{id}/redrive": ("admin",),
    "GET /v1/clients": _ANY,
    "POST /v1/clients": ("clients",),
    "PATCH /v1/clients/{name}": ("clients",),
    "DELETE /v1/clients/{name}": ("clients",),
    "GET /v1/projects": _ANY,
    "POST /v1/projects/{name}/prune": ("admin",),
    "PUT /v1/projects/{name}": ("system",),
    "DELETE /v1/projects/{name}": ("system",),
    "GET /v1/keys": ("admin",),
    "POST /v1/keys": ("admin",),
    "DELETE /v1/keys/{id}": ("admin",),
    "POST /v1/keys/{id}/rotate": ("admin",),
    "GET /v1/webhook-deliveries": ("admin",),
    "POST /v1/webhook-deliveries/{id}/resend": ("admin",),
    # Each operation inside these needs the rights of its route above.
    **dict.fromkeys(("POST /mcp", "POST /ag-ui", "POST /a2a"), _ANY),
    "POST /v1/sign-in-links": ("read", "approve"),
    **{
        f"POST /v1/{path}": ("submit",)
        for path in (
            *("chat/completions", "completions", "embeddings", "responses", "rerank", "infill"),
            *("audio/speech", "audio/transcriptions", "audio/translations"),
            *("images/generations", "images/edits", "files", "batches", "batches/{id}/cancel"),
            *("messages", "messages/count_tokens"),
        )
    },
    **{f"GET /v1/files{path}": ("submit",) for path in ("", "/{id}", "/{id}/content")},
    "DELETE /v1/files/{id}": ("submit",),
    "GET /v1/batches": ("submit", "read"),
    "GET /v1/batches/{id}": ("submit", "read"),
    "GET /v1/batches/{id}/results": ("submit",),
    "GET /v1/responses/{id}": ("submit",),
    "DELETE /v1/responses/{id}": ("submit",),
    "GET /v1/models": _ANY,
    "GET /v1/models/{name}": _ANY,
    **{
        f"POST /ollama/api/{path}": ("submit",)
        for path in ("chat", "generate", "embed", "embeddings")
    },
    **{f"GET /ollama/api/{path}": _ANY for path in ("tags", "ps", "version")},
    "POST /ollama/api/show": _ANY,
    **dict.fromkeys(_MANAGING, ("admin",)),
}

# Not the sums of money; nor the agents, one of which may bill where the ledger doesn't see it.
_OWN_SETTINGS = (
    *TaskSettings.model_fields,
    "*_preference",
    "cloud",
    "cloud_consent",
    "log_call_text",
    "escalate_after_failures",
    "tiers.*",
)
_WHO = {"system": "the admin token", "clients": "the admin token, or a service key with `admin`"}
_LONGEST_APPROVER = 200


class Listener(NamedTuple):
    name: str
    config: ListenerConfig


@dataclass(frozen=True)
class Identity:
    """The caller of a request."""

    key: KeyView | None
    """The caller's key, or None for the admin token."""
    named: str | None = None
    """The client that the request says it is for."""
    listener: Listener | None = None
    """The listener that the request came through, if any. `key` then stands for it."""

    @classmethod
    def of_listener(cls, listener: Listener, named: str | None) -> "Identity":
        own = listener.config.model_dump(include={"client", "priority"})
        return cls(_stand_in(name=listener.name, roles=("submit",), **own), named, listener)

    @classmethod
    def of_nats_user(cls, client: str) -> "Identity":
        """The NATS server decides which of these rights a user can reach."""
        return cls(_stand_in(name="nats", roles=("submit", "read", "approve"), client=client))

    @property
    def principal(self) -> Principal:
        if self.key is None:
            return Principal(name="admin")
        return Principal(
            name=self.key.name,
            key=self.key.id or None,
            models=self.key.models,
            monthly_budget_usd=self.key.monthly_budget_usd,
            free_only=bool(self.listener),
        )

    @property
    def reach(self) -> Json:
        """A query's fields for whose calls it shows. An admin who names no client sees all."""
        if self.named is None and self.has("clients"):
            return {"client": DEFAULT_CLIENT, "all_clients": True}
        return {"client": self.client}

    @property
    def confined_to(self) -> str | None:
        return self.key.client if self.key else None

    @property
    def client(self) -> str:
        if client := self.confined_to or self.named:
            return client
        if self.key:  # With a default, a forgotten header would file a task under a stranger.
            raise Malformed("A service key must name a client, as `X-Shunter-Client: NAME`.")
        return DEFAULT_CLIENT

    def at_most(self, wanted: Priority) -> Priority:
        """A key's priority is a ceiling."""
        return "background" if self.key and self.key.priority == "background" else wanted

    @property
    def label(self) -> str:
        if self.key is None:
            return "admin"
        return f"key {self.key.id} ({self.key.name})" if self.key.id else self.key.name

    @property
    def may_allow_spending(self) -> bool:
        return self.key is None or self.key.service or self.key.allow_spending

    def has(self, right: Right) -> bool:
        if self.key is None or right == "system":
            return self.key is None
        if right == "clients":
            return self.key.service and "admin" in self.key.roles
        return right in self.key.roles or "admin" in self.key.roles

    def require(self, what: str, *rights: Right) -> None:
        """Any one of the rights will do."""
        if not any(map(self.has, rights)):
            who = _WHO.get(rights[0]) or f"a key with the role {' or '.join(rights)}"
            raise Forbidden(f"{what} needs {who}.")

    def may(self, route: str) -> bool:
        return any(map(self.has, ROUTES[route]))

    def check_route(self, route: str) -> None:
        if not (self.listener and route in _MANAGING):
            self.require(route, *ROUTES.get(route, ("system",)))
        elif not self.listener.config.manage:
            fix = f"Set listeners.{self.listener.name}.manage = true, or use a key with admin."
            raise Forbidden(f"This port doesn't change which models there are. {fix}")

    def check_reach(self, client: str | None) -> None:
        """The refusal is the same whether or not there is such a client."""
        if self.confined_to and client not in (None, self.confined_to):
            raise Forbidden(f'This key is for client "{self.confined_to}" alone.')

    def check_setting(self, key: str) -> None:
        if not any(fnmatchcase(key, pattern) for pattern in _OWN_SETTINGS):
            self.require(f"Changing {key[:100]}", "clients")

    def check_new_key(self, new: NewKey) -> None:
        self.check_reach(new.client)
        if self.key and self.key.limited:
            raise Forbidden("A key with limits can't make keys, as they would be a way round them.")
        if new.service:
            self.require("Making a service key", "system")
        if new.allow_spending:
            self.require("allow_spending", "clients")

    def approver(self, named: str | None) -> str:
        """The name on record. A client's key comes first, where no text after it can hide it."""
        if named and self.confined_to:
            return f"{self.label}, for {named}"[:_LONGEST_APPROVER]
        return named or self.label


def _stand_in(**fields: Any) -> KeyView:
    """A key that holds the rights of a caller who has none."""
    return KeyView(id="", created_at=datetime.now(UTC), created_by="config", **fields)
