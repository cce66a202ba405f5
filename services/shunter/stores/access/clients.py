"""The clients. A removed one keeps its name, so that nobody inherits its sums or its NATS user."""

from contextlib import suppress
from datetime import UTC, datetime

from nats.js import JetStreamContext

from shunter.base.errors import Forbidden, NotFound, Refused, StateConflict
from shunter.config.root import DEFAULT_CLIENT
from shunter_schemas import ClientView, check_id

from .bucket import AccessBucket

_DEFAULT = ClientView(name=DEFAULT_CLIENT)


class Clients:
    def __init__(self, js: JetStreamContext) -> None:
        self._bucket = AccessBucket(js)

    async def find(self, name: str) -> ClientView | None:
        client = await self.stored(name)
        return client if client and not client.removed_at else None

    async def stored(self, name: str) -> ClientView | None:
        """Also one that was removed."""
        if name == DEFAULT_CLIENT:
            return _DEFAULT
        with suppress(ValueError):  # A name from a subject may be a wildcard.
            if stored := await self._bucket.get(f"client.{check_id(name)}"):
                return ClientView.model_validate_json(stored)
        return None

    async def get(self, name: str, missing: type[Refused] = Forbidden) -> ClientView:
        if (client := await self.find(name)) is None:
            raise missing(f'There is no client "{name}". `shunter client add` adds one.')
        return client

    async def check(self, name: str) -> None:
        """Refuse a client that may not be given work."""
        if not (await self.get(name)).enabled:
            raise Forbidden(f'Client "{name}" is disabled. `shunter client enable` undoes that.')

    async def all(self) -> list[ClientView]:
        stored = map(ClientView.model_validate_json, await self._bucket.values("client.*"))
        return [_DEFAULT, *(client for client in stored if not client.removed_at)]

    async def add(self, name: str) -> ClientView:
        """Repeating this gives the client that the first time stored."""
        if name == DEFAULT_CLIENT:
            return _DEFAULT
        new = ClientView(name=name, created_at=datetime.now(UTC)).model_dump_json().encode()
        stored = await self._bucket.update(f"client.{name}", lambda old: old or new)
        client = ClientView.model_validate_json(stored)
        if client.removed_at:
            raise StateConflict(f'Client "{name}" was removed, and its name stays used.')
        if not client.enabled:
            raise StateConflict(f'Client "{name}" exists, disabled. Enable it, or use a new name.')
        return client

    async def set_enabled(self, name: str, enabled: bool) -> ClientView:
        if (client := await self.get(name, NotFound)).enabled == enabled:
            return client
        if name == DEFAULT_CLIENT:
            raise StateConflict(f'Client "{name}" can\'t be disabled. Revoke its keys.')
        changed = client.model_copy(update={"enabled": enabled})
        await self._bucket.update(f"client.{name}", lambda _: changed.model_dump_json().encode())
        return changed

    async def remove(self, name: str) -> None:
        if client := await self.find(name):
            gone = client.model_copy(update={"enabled": False, "removed_at": datetime.now(UTC)})
            await self._bucket.update(f"client.{name}", lambda _: gone.model_dump_json().encode())
