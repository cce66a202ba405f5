"""The client's methods for GPUs, costs and processes."""

import time
from collections.abc import Iterator
from contextlib import closing, suppress

import httpx2

from shunter_schemas import (
    Costs,
    GpuLeaseView,
    GpuView,
    NewGpuLease,
    Page,
    Processes,
)

from ._transport import Transport, path_of


class Resources(Transport):
    def gpus(self) -> list[GpuView]:
        """Every GPU, with its models and its queue."""
        return list(self._pages("/v1/gpus", Page[GpuView], {}))

    def hold_gpu(self, gpu: str, id: str, lease: NewGpuLease) -> GpuLeaseView:
        """Queue for some of a GPU's memory. Repeat it to hear the answer, and to keep the lease."""
        reply = self._request("PUT", _lease_path(gpu, id), json=lease.model_dump())
        return GpuLeaseView.model_validate_json(reply.content)

    def release_gpu(self, gpu: str, id: str) -> None:
        self._request("DELETE", _lease_path(gpu, id))

    def costs(self, month: str | None = None) -> Costs:
        """The spending in a month, as in 2026-01; by default in this one."""
        reply = self._request("GET", "/v1/costs", params={"month": month} if month else {})
        return Costs.model_validate_json(reply.content)

    def processes(self) -> Processes:
        """Open tasks, coding jobs, agents' slots, and each worker's replicas and backlog."""
        return Processes.model_validate_json(self._request("GET", "/v1/processes").content)

    def follow_processes(self) -> Iterator[Processes]:
        """The same now, and after each change. A dropped connection is made again."""
        accept = {"Accept": "text/event-stream"}
        while True:
            response = self._request("GET", "/v1/processes", stream=True, headers=accept)
            with closing(response), suppress(httpx2.TransportError):
                for event in httpx2.EventSource(response, max_event_size=None):
                    yield Processes.model_validate_json(event.data)
            time.sleep(0.2)


def _lease_path(gpu: str, id: str) -> str:
    return path_of(id, path_of(gpu, "gpus").removeprefix("/v1/") + "/leases")
