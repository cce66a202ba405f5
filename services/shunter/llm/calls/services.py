"""What all model calls of one replica share."""

import time
from dataclasses import dataclass, field

from cachetools import TTLCache

from shunter.bus.log import Log
from shunter.prompting.prompts import Prompts
from shunter.stores.settings_store import SettingsStore
from shunter.stores.task_callers import TaskCallers
from shunter_schemas import OutsideCall

from ..catalog.catalog import Catalog
from ..gpu.gpu_queue import GpuQueue
from ..inbound.embedding_batches import EmbeddingBatches
from ..inbound.link import CallerLink
from ..routing.router import Router
from .gates import Gates


@dataclass(frozen=True)
class Services:
    log: Log
    prompts: Prompts
    catalog: Catalog
    router: Router
    gates: Gates
    settings: SettingsStore
    callers: TaskCallers
    lease_seconds: float = 10
    owned: dict[str, GpuQueue] = field(default_factory=dict)
    """The GPUs' queues that this replica leads, by their devices' names."""
    embedding_batches: EmbeddingBatches = field(default_factory=EmbeddingBatches)
    hung_up: TTLCache[str, None] = field(
        default_factory=lambda: TTLCache(10_000, 60, time.monotonic)
    )
    """The ids of the outside calls whose callers have lately gone."""

    def link_to(self, call: OutsideCall, *, direct: bool = False, body: bytes = b"") -> CallerLink:
        nc, seconds = self.log.nc, self.lease_seconds
        return CallerLink(nc, call, seconds, self.hung_up, direct=direct, body=body)
