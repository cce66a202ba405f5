"""Chooses among the GPUs that have the same model."""

import asyncio
import math
import time
from collections import defaultdict, deque
from collections.abc import Collection

from nats.aio.client import Client

from shunter_schemas import GpuView

from ..catalog.catalog import Catalog
from ..gpu import status

_UNSEEN_SECONDS = 0.25
"""The time for which a call that was sent to a queue may not yet show in it."""
_FIRST_CALL_SECONDS = 5


class StandIns:
    def __init__(self, nc: Client, catalog: Catalog) -> None:
        self._nc = nc
        self._catalog = catalog
        self._sent: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=256))

    def of(self, model: str) -> tuple[str, ...]:
        """The model and its stand-ins."""
        return model, *self._catalog.models[model].config.also

    async def soonest(self, model: str, failed: Collection[str]) -> str:
        """The one that would start a call first. Those that have `failed` it come last."""
        names = self.of(model)
        devices = [device for name in names if (device := self._catalog.device_of(name))]
        views = await asyncio.gather(
            *(status.ask_owner(self._nc, d, in_full=False) for d in devices)
        )
        # A queue that has never had the model is expected to load it as fast as the others.
        known = (m for view in views for m in view.models if set(names) & set(m.models))
        load = min((m.swap_seconds for m in known if m.swap_seconds), default=_FIRST_CALL_SECONDS)
        waits = {
            name: self._wait(name, view, load) for name, view in zip(names, views, strict=True)
        }
        chosen = min(names, key=lambda name: (math.isinf(waits[name]), name in failed, waits[name]))
        self._sent[chosen].append(time.monotonic())
        return chosen

    def _wait(self, name: str, view: GpuView, load_seconds: float) -> float:
        if view.owner is None or name in view.unavailable:
            return math.inf
        unseen = sum(time.monotonic() - at < _UNSEEN_SECONDS for at in self._sent[name])
        for model in (model for model in view.models if name in model.models):
            # A call that has only just been sent may as well have ended.
            return model.expected_wait_seconds + unseen * model.call_seconds / model.slots / 2
        return load_seconds + unseen * _FIRST_CALL_SECONDS
