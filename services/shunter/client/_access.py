"""The client's methods for settings, clients, keys, projects and webhooks."""

import uuid
from collections.abc import AsyncGenerator, Sequence
from datetime import datetime
from typing import Any

from pydantic_core import to_jsonable_python

from shunter_schemas import (
    ClientView,
    IssuedKey,
    Json,
    KeyRole,
    KeyView,
    Page,
    Priority,
    ProjectView,
    ResultBranch,
    Setting,
    SignInLink,
    WebhookDelivery,
)

from ._transport import Transport, acting_for, given, path_of, quoted_path


class Access(Transport):
    async def settings(
        self, *, client: str | None = None, project: str | None = None
    ) -> list[Setting]:
        """The values that hold globally, for a client, or for a project."""
        scope = {"client": client, "project": project}
        return await self._all("/v1/settings", Page[Setting], scope)

    async def change_settings(
        self, changes: Json, *, client: str | None = None, project: str | None = None
    ) -> list[Setting]:
        """Override settings in a scope. None removes an override."""
        scope = given({"client": client, "project": project})
        reply = await self._request("PATCH", "/v1/settings", json=changes, params=scope)
        return list(Page[Setting].model_validate_json(reply.content).items)

    async def clients(self) -> list[ClientView]:
        return await self._all("/v1/clients", Page[ClientView], {})

    async def add_client(self, name: str) -> ClientView:
        reply = await self._request("POST", "/v1/clients", json={"name": name})
        return ClientView.model_validate_json(reply.content)

    async def disable_client(self, name: str) -> ClientView:
        """Its keys stop working, and it gets no new task. Its data stays."""
        reply = await self._request("PATCH", path_of(name, "clients"), json={"enabled": False})
        return ClientView.model_validate_json(reply.content)

    async def enable_client(self, name: str) -> ClientView:
        reply = await self._request("PATCH", path_of(name, "clients"), json={"enabled": True})
        return ClientView.model_validate_json(reply.content)

    async def remove_client(self, name: str) -> ClientView:
        """Have a disabled client erased, with all its data but the sums that it spent."""
        reply = await self._request("DELETE", path_of(name, "clients"))
        return ClientView.model_validate_json(reply.content)

    async def projects(self) -> list[ProjectView]:
        return await self._all("/v1/projects", Page[ProjectView], {})

    async def add_project(self, name: str, /, **table: Any) -> ProjectView:
        """Add or replace a project, with the keys of `[projects.NAME]`."""
        body = to_jsonable_python(given(table))
        reply = await self._request("PUT", path_of(name, "projects"), json=body)
        return ProjectView.model_validate_json(reply.content)

    async def remove_project(self, name: str) -> None:
        await self._request("DELETE", path_of(name, "projects"))

    async def prune_branches(
        self, project: str, *, older_than: str = "30d", dry_run: bool = False
    ) -> list[ResultBranch]:
        """Delete the client's old result branches from a project's mirror, and list them."""
        body = {"older_than": older_than, "dry_run": dry_run}
        reply = await self._request("POST", f"{path_of(project, 'projects')}/prune", json=body)
        return list(Page[ResultBranch].model_validate_json(reply.content).items)

    async def keys(self, client: str | None = None) -> list[KeyView]:
        """Oldest first, with the revoked ones."""
        return await self._all("/v1/keys", Page[KeyView], {}, headers=acting_for(client))

    async def add_key(
        self,
        name: str,
        *,
        client: str | None = None,
        roles: Sequence[KeyRole] = ("submit", "read"),
        priority: Priority = "foreground",
        service: bool = False,
        allow_spending: bool = False,
        models: Sequence[str] | None = None,
        monthly_budget_usd: float | None = None,
        requests_per_minute: int | None = None,
        expires_at: datetime | None = None,
        log_call_text: bool = True,
    ) -> IssuedKey:
        """Make a key. Its `token` is never shown again."""
        body = {"name": name, "client": client, "roles": roles, "priority": priority}
        rights = {"service": service, "allow_spending": allow_spending}
        rights |= {} if log_call_text else {"log_call_text": False}
        limits: dict[str, Any] = {"models": models, "monthly_budget_usd": monthly_budget_usd}
        limits |= {"requests_per_minute": requests_per_minute, "expires_at": expires_at}
        once = {"Idempotency-Key": uuid.uuid4().hex}
        body = to_jsonable_python(body | rights | given(limits))
        reply = await self._request("POST", "/v1/keys", json=body, headers=once)
        return IssuedKey.model_validate_json(reply.content)

    async def rotate_key(self, id: str, *, grace: str | None = None) -> IssuedKey:
        """Give a key a new token. The old one works on for `grace`, as in `1h`."""
        path, once = f"{path_of(id, 'keys')}/rotate", {"Idempotency-Key": uuid.uuid4().hex}
        reply = await self._request("POST", path, json={"grace": grace}, headers=once)
        return IssuedKey.model_validate_json(reply.content)

    async def revoke_key(self, id: str) -> KeyView:
        reply = await self._request("DELETE", path_of(id, "keys"))
        return KeyView.model_validate_json(reply.content)

    async def sign_in_link(self) -> str:
        """Signs one browser in to the pages, with this token's rights, within an hour."""
        reply = await self._request("POST", "/v1/sign-in-links")
        return self._url.rstrip("/") + SignInLink.model_validate_json(reply.content).path

    def webhook_deliveries(self) -> AsyncGenerator[WebhookDelivery, None]:
        """Those that no receiver has taken, the most recently tried first."""
        return self._pages("/v1/webhook-deliveries", Page[WebhookDelivery], {})

    async def resend_webhook_delivery(self, id: str) -> WebhookDelivery:
        reply = await self._request("POST", f"{quoted_path('webhook-deliveries', id)}/resend")
        return WebhookDelivery.model_validate_json(reply.content)
