"""Where the overrides of settings are kept: one document, which is read afresh for each use."""

import json

from nats.js import JetStreamContext

from shunter_schemas import Json, Setting

from . import settings, streams
from .buckets import Bucket, Stored
from .config import Config
from .errors import Refused
from .settings import InForce, Overrides, Scope

_KEY = "overrides"
_LARGEST = 900_000  # Within the smallest payload limit that a server is likely to have.


class SettingsStore:
    def __init__(self, js: JetStreamContext, config: Config) -> None:
        self._bucket = Bucket(js, streams.SETTINGS)
        self._config = config
        self._document = b""
        self._resolved: dict[Scope, InForce] = {}

    async def of(self, client: str, project: str | None = None) -> InForce:
        stored, scope = await self._bucket.get(_KEY), Scope(client, project)
        if stored.value != self._document:
            self._document, self._resolved = stored.value, {}
        if scope not in self._resolved:
            self._resolved[scope] = settings.in_force(self._config, _parsed(stored), scope)
        return self._resolved[scope]

    async def explain(self, scope: Scope) -> list[Setting]:
        return settings.explain(self._config, _parsed(await self._bucket.get(_KEY)), scope)

    async def change(self, scope: Scope, patch: Json) -> None:
        while True:
            stored = await self._bucket.get(_KEY)
            overrides = settings.changed(self._config, _parsed(stored), scope, patch)
            if len(document := json.dumps(overrides).encode()) > _LARGEST:
                raise Refused(413, "All overrides together would pass the limit of 900 KB.")
            if await self._bucket.replace(stored, document):
                return


def _parsed(stored: Stored) -> Overrides:
    overrides: Overrides = json.loads(stored.value or "{}")
    return overrides
