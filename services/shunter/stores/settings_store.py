"""The store of the settings' overrides: one document."""

import json
from functools import lru_cache

from nats.js import JetStreamContext

from shunter.base.errors import TooLarge
from shunter.bus import streams
from shunter.bus.buckets import Bucket, KvEntry
from shunter.config import settings
from shunter.config.root import Config
from shunter.config.settings import EffectiveSettings, Overrides, Scope
from shunter_schemas import Json, Setting

_KEY = "overrides"
_LARGEST = 900_000  # Within the smallest payload limit that a server is likely to have.


class SettingsStore:
    def __init__(self, js: JetStreamContext, config: Config) -> None:
        self._bucket = Bucket(js, streams.SETTINGS)
        self._config = config
        # Bounded, as a submission that is about to be refused may name any client or project.
        self._effective = lru_cache(maxsize=128)(self._resolve)

    async def of(
        self, client: str, project: str | None = None, *, fresh: bool = False
    ) -> EffectiveSettings:
        stored = await (self._bucket.get(_KEY) if fresh else self._bucket.cached(_KEY))
        return self._effective(stored, Scope(client, project))

    async def explain(self, scope: Scope) -> list[Setting]:
        return settings.explain(self._config, _parsed(await self._bucket.get(_KEY)), scope)

    async def change(self, scope: Scope, patch: Json) -> None:
        while True:
            stored = await self._bucket.get(_KEY)
            overrides = settings.changed(self._config, _parsed(stored), scope, patch)
            if len(document := json.dumps(overrides).encode()) > _LARGEST:
                raise TooLarge("All overrides together would pass the limit of 900 KB.")
            if await self._bucket.replace(stored, document):
                return

    async def erase(self, client: str) -> None:
        while True:
            stored = await self._bucket.get(_KEY)
            kept = {k: v for k, v in _parsed(stored).items() if k.split("/")[1] != client}
            if await self._bucket.replace(stored, json.dumps(kept).encode()):
                return

    def _resolve(self, stored: KvEntry, scope: Scope) -> EffectiveSettings:
        return settings.effective_settings(self._config, _parsed(stored), scope)


def _parsed(stored: KvEntry) -> Overrides:
    overrides: Overrides = json.loads(stored.value or "{}")
    return overrides
