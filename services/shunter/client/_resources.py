"""The client's methods for GPUs, costs and processes."""

from collections.abc import AsyncGenerator
from contextlib import suppress
from datetime import date

import httpx2

from shunter_schemas import (
    CancelledWork,
    Costs,
    GpuLeaseView,
    GpuReport,
    GpuView,
    NewGpuLease,
    Page,
    Processes,
)

from ._transport import Transport, given, path_of, quoted_path


class Resources(Transport):
    async def gpus(self) -> list[GpuView]:
        """Every GPU, with its models and its queue."""
        return await self._all("/v1/gpus", Page[GpuView], {})

    async def hold_gpu(self, gpu: str, id: str, lease: NewGpuLease) -> GpuLeaseView:
        """Queue for some of a GPU's memory. Repeat it to hear the answer, and to keep the lease."""
        reply = await self._request("PUT", _lease_path(gpu, id), json=lease.model_dump())
        return GpuLeaseView.model_validate_json(reply.content)

    async def release_gpu(self, gpu: str, id: str) -> None:
        await self._request("DELETE", _lease_path(gpu, id))

    async def gpu_reports(
        self, since: date | None = None, until: date | None = None
    ) -> list[GpuReport]:
        """What each GPU has done in these days of UTC; by default in the last seven."""
        days = {"since": since and str(since), "until": until and str(until)}
        return await self._all("/v1/gpus/report", Page[GpuReport], days)

    async def load_model(self, name: str, keep_alive: str | None = None) -> None:
        """Returns once the model or the program has had its turn, and is loaded."""
        body = given({"model": name, "stream": False, "keep_alive": keep_alive})
        await self._request("POST", "/ollama/api/generate", json=body, timeout=None)

    async def unload_model(self, name: str) -> None:
        """Returns once its calls have ended, and its memory is free."""
        await self.load_model(name, "0s")

    async def cancel_call(self, id: str) -> CancelledWork:
        """End an outside call, a program's job or a lease, by its `task` in `gpus()`."""
        reply = await self._request("POST", f"{quoted_path('calls', id)}/cancel")
        return CancelledWork.model_validate_json(reply.content)

    async def cancel_caller(self, name: str) -> CancelledWork:
        """End all the work of a key, a listener or a program."""
        reply = await self._request("POST", f"{quoted_path('callers', name)}/cancel")
        return CancelledWork.model_validate_json(reply.content)

    async def costs(self, month: str | None = None) -> Costs:
        """The spending in a month, as in 2026-01; by default in this one."""
        reply = await self._request("GET", "/v1/costs", params={"month": month} if month else {})
        return Costs.model_validate_json(reply.content)

    async def processes(self) -> Processes:
        """Open tasks, coding jobs, agents' slots, and each worker's replicas and backlog."""
        reply = await self._request("GET", "/v1/processes")
        return Processes.model_validate_json(reply.content)

    async def follow_processes(self) -> AsyncGenerator[Processes, None]:
        """The same now, and after each change. A dropped connection is made again."""
        accept = {"Accept": "text/event-stream"}
        while True:
            with suppress(httpx2.TransportError):
                async with self._stream("/v1/processes", headers=accept) as (_, messages):
                    async for message in messages:
                        yield Processes.model_validate_json(message.data)
            await self._http.sleep(0.2)


def _lease_path(gpu: str, id: str) -> str:
    return path_of(id, path_of(gpu, "gpus").removeprefix("/v1/") + "/leases")
