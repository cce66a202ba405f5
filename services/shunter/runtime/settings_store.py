"""Where the overrides of settings are kept: one document, which is read afresh for each use."""

import json
from functools import lru_cache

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
        # Bounded, as a submission that is about to be refused may name any client or project.
        self._in_force = lru_cache(maxsize=128)(self._resolve)

    async def of(self, client: str, project: str | None = None) -> InForce:
        return self._in_force(await self._bucket.get(_KEY), Scope(client, project))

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

    def _resolve(self, stored: Stored, scope: Scope) -> InForce:
        return settings.in_force(self._config, _parsed(stored), scope)


def _parsed(stored: Stored) -> Overrides:
    overrides: Overrides = json.loads(stored.value or "{}")
    return overrides
