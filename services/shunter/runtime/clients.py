"""The clients. One is disabled and never removed, so that nobody inherits its name and its data."""

from contextlib import suppress
from datetime import UTC, datetime

from nats.js import JetStreamContext

from shunter_schemas import ClientView, check_id

from . import streams
from .buckets import Bucket
from .config import DEFAULT_CLIENT
from .errors import Refused

_DEFAULT = ClientView(name=DEFAULT_CLIENT)


class Clients:
    def __init__(self, js: JetStreamContext) -> None:
        self._bucket = Bucket(js, streams.ACCESS)

    async def find(self, name: str) -> ClientView | None:
        if name == DEFAULT_CLIENT:
            return _DEFAULT
        with suppress(ValueError):  # A name from a subject may be a wildcard.
            if stored := (await self._bucket.get(f"client.{check_id(name)}")).value:
                return ClientView.model_validate_json(stored)
        return None

    async def get(self, name: str, status: int = 403) -> ClientView:
        if (client := await self.find(name)) is None:
            raise Refused(status, f'There is no client "{name}". `shunter client add` adds one.')
        return client

    async def check(self, name: str) -> None:
        """Refuse a client that may not be given work."""
        if not (await self.get(name)).enabled:
            raise Refused(403, f'Client "{name}" is disabled. `shunter client enable` undoes that.')

    async def all(self) -> list[ClientView]:
        latest = {stored.key: stored.value for stored in await self._bucket.changes("client.*")}
        return [_DEFAULT, *(ClientView.model_validate_json(latest[key]) for key in sorted(latest))]

    async def add(self, name: str) -> ClientView:
        """Repeating this gives the client that the first time stored."""
        while (client := await self.find(name)) is None:
            new = ClientView(name=name, created_at=datetime.now(UTC))
            if not (stored := await self._bucket.get(f"client.{name}")).value:
                await self._bucket.replace(stored, new.model_dump_json().encode())
        if not client.enabled:
            raise Refused(409, f'Client "{name}" exists, disabled. Enable it, or use a new name.')
        return client

    async def set_enabled(self, name: str, enabled: bool) -> ClientView:
        while (client := await self.get(name, 404)).enabled != enabled:
            if name == DEFAULT_CLIENT:
                raise Refused(409, f'Client "{name}" can\'t be disabled. Revoke its keys.')
            changed = client.model_copy(update={"enabled": enabled}).model_dump_json()
            await self._bucket.replace(await self._bucket.get(f"client.{name}"), changed.encode())
        return client
