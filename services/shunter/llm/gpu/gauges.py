"""A GPU's metrics. Only the replica that holds its lease reports its memory."""

from collections.abc import Iterator
from contextlib import contextmanager

from prometheus_client import REGISTRY, Counter, Histogram
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from shunter.engine.metrics import SECONDS
from shunter.hosting.metrics import PRIORITIES

from .placement import Device
from .residents import ResidentModel
from .state import Gpu

WAIT = Histogram(
    "shunter_gpu_wait_seconds",
    "From a call's request to its turn on the GPU.",
    ["gpu", "priority"],
    buckets=SECONDS,
)
PREEMPTIONS = Counter("shunter_gpu_preemptions", "Background calls that made way.", ["gpu"])
_SWAPS = Counter("shunter_gpu_swaps", "Loads and unloads.", ["gpu", "model", "direction"])
_SWAP_TIME = Counter("shunter_gpu_swap_seconds", "Time spent loading and unloading.", ["gpu"])


class _Gauges(Collector):
    """Reads the queues' own state when Prometheus asks."""

    def __init__(self) -> None:
        self.owned: dict[str, tuple[Device, Gpu]] = {}

    def collect(self) -> Iterator[GaugeMetricFamily]:
        capacity = GaugeMetricFamily("shunter_gpu_capacity_bytes", "Its memory.", labels=["gpu"])
        memory = GaugeMetricFamily(
            "shunter_gpu_memory_bytes", "What each model takes of it.", labels=["gpu", "model"]
        )
        calls = GaugeMetricFamily(
            "shunter_gpu_calls", "Calls that its scheduler sees.", labels=["gpu", "state"]
        )
        for name, (device, gpu) in self.owned.items():
            calls.add_metric([name, "running"], len(gpu.running))
            calls.add_metric([name, "waiting"], len(gpu.waiting))
            if device.vram_gb:
                capacity.add_metric([name], gpu.capacity)
                sizes = dict.fromkeys(map(_label, gpu.residents), 0)
                for resident in gpu.present:
                    sizes[_label(resident)] += resident.size
                for model, size in sizes.items():
                    memory.add_metric([name, model], size)
        yield from (capacity, memory, calls)


REGISTRY.register(_GAUGES := _Gauges())


@contextmanager
def reported(device: Device, gpu: Gpu) -> Iterator[None]:
    """Report the GPU during the block."""
    PREEMPTIONS.labels(device.name)
    _SWAP_TIME.labels(device.name)
    for priority in PRIORITIES:
        WAIT.labels(device.name, priority)
    for name in (name for name, model in device.models.items() if model.swappable):
        for direction in ("load", "unload"):
            _SWAPS.labels(device.name, name, direction)
    _GAUGES.owned[device.name] = device, gpu
    try:
        yield
    finally:
        _GAUGES.owned.pop(device.name, None)


def count_swap(device: Device, resident: ResidentModel) -> None:
    """The server has just confirmed a load or an unload."""
    loaded = resident.phase == "loaded"
    _SWAPS.labels(device.name, _label(resident), "load" if loaded else "unload").inc()
    took = resident.load_time if loaded else resident.unload_time
    _SWAP_TIME.labels(device.name).inc(took.recent[-1])


def _label(resident: ResidentModel) -> str:
    if resident.foreign:
        return "(other)"
    return "(lease)" if resident.lease else resident.name
