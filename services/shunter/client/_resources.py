"""What the system has, and what it is busy with."""

from shunter_schemas import (
    Costs,
    GpuView,
    Page,
)

from ._transport import Transport


class Resources(Transport):
    def gpus(self) -> list[GpuView]:
        """Every GPU, with its models and its queue."""
        return list(self._pages("/v1/gpus", Page[GpuView], {}))

    def costs(self, month: str | None = None) -> Costs:
        """The spending in a month, as in 2026-01; by default in this one."""
        reply = self._request("GET", "/v1/costs", params={"month": month} if month else {})
        return Costs.model_validate_json(reply.content)
