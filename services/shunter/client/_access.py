"""The client's methods for clients, keys and projects."""

import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from datetime import datetime
from typing import Any

import httpx2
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
    Setting,
    SignInLink,
)

from ._tasks import StreamedEvent, _events
from ._transport import Transport, acting_for, given, path_of


class Access(Transport):
    def settings(self, *, client: str | None = None, project: str | None = None) -> list[Setting]:
        """The values that hold globally, for a client, or for a project."""
        scope = {"client": client, "project": project}
        return list(self._pages("/v1/settings", Page[Setting], scope))

    def change_settings(
        self, changes: Json, *, client: str | None = None, project: str | None = None
    ) -> list[Setting]:
        """Override settings in a scope. None removes an override."""
        scope = given({"client": client, "project": project})
        reply = self._request("PATCH", "/v1/settings", json=changes, params=scope)
        return list(Page[Setting].model_validate_json(reply.content).items)

    def clients(self) -> list[ClientView]:
        return list(self._pages("/v1/clients", Page[ClientView], {}))

    def add_client(self, name: str) -> ClientView:
        reply = self._request("POST", "/v1/clients", json={"name": name})
        return ClientView.model_validate_json(reply.content)

    def disable_client(self, name: str) -> ClientView:
        """Its keys stop working, and it gets no new task. Its data stays."""
        reply = self._request("PATCH", path_of(name, "clients"), json={"enabled": False})
        return ClientView.model_validate_json(reply.content)

    def enable_client(self, name: str) -> ClientView:
        reply = self._request("PATCH", path_of(name, "clients"), json={"enabled": True})
        return ClientView.model_validate_json(reply.content)

    def projects(self) -> list[ProjectView]:
        return list(self._pages("/v1/projects", Page[ProjectView], {}))

    def add_project(self, name: str, /, **table: Any) -> ProjectView:
        """Add or replace a project, with the keys of `[projects.NAME]`."""
        body = to_jsonable_python(given(table))
        reply = self._request("PUT", path_of(name, "projects"), json=body)
        return ProjectView.model_validate_json(reply.content)

    def remove_project(self, name: str) -> None:
        self._request("DELETE", path_of(name, "projects"))

    def keys(self, client: str | None = None) -> list[KeyView]:
        """Oldest first, with the revoked ones."""
        return list(self._pages("/v1/keys", Page[KeyView], {}, headers=acting_for(client)))

    def add_key(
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
        reply = self._request("POST", "/v1/keys", json=body, headers=once)
        return IssuedKey.model_validate_json(reply.content)

    def revoke_key(self, id: str) -> KeyView:
        return KeyView.model_validate_json(self._request("DELETE", path_of(id, "keys")).content)

    def sign_in_link(self) -> str:
        """Signs one browser in to the pages, with this token's rights, within an hour."""
        reply = self._request("POST", "/v1/sign-in-links")
        return self._url.rstrip("/") + SignInLink.model_validate_json(reply.content).path

    def follow(
        self,
        *,
        types: Sequence[str] = (),
        clients: Sequence[str] = (),
        all_clients: bool = False,
        after: int | None = None,
    ) -> Iterator[StreamedEvent]:
        """As `events()`, but only the `types` (as in `task.*`), of some `clients` or of all."""
        filters = {"type": types, "client": clients, "all_clients": all_clients}
        while True:
            params = filters | given({"after": after})
            response = self._request("GET", "/v1/events", stream=True, params=params)
            with closing(response), suppress(httpx2.TransportError):
                after = int(response.headers["X-Shunter-After"])
                for streamed in _events(response):
                    yield streamed
                    after = streamed.seq
            time.sleep(0.2)
