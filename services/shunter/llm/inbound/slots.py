"""Bounds the direct calls of one replica. Those beyond that wait in the log."""

from shunter.config.root import Config
from shunter.engine.overflow import Share
from shunter_schemas import Priority

from ..calls.routed import RoutedCall
from ..gpu.placement import Device


class DirectSlots:
    """Each priority has its own, on each GPU and for the models that have none."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._shares: dict[tuple[str | None, Priority], Share] = {}

    def take(self, call: RoutedCall, device: Device | None) -> bool:
        """The slot is held until the call's attempt has ended."""
        key = device.name if device else None, call.request.priority
        if key not in self._shares:
            size = self._config.tuning.gpu_window if device else self._config.concurrency
            self._shares[key] = Share(size)
        return self._shares[key].take(call.party, call.job.held)
