"""The cards of this machine, as their driver reports them: NVIDIA's, or else AMD's."""

import os
from collections.abc import Collection, Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import psutil
import pynvml

_DRM = Path("/sys/class/drm")


class Memory(NamedTuple):
    total: int
    used: int
    """The bytes that all programs use, and the driver itself."""


def _system_memory() -> Memory:
    memory = psutil.virtual_memory()
    return Memory(memory.total, memory.total - memory.available)


class _NvidiaCard:
    variables = ("CUDA_VISIBLE_DEVICES",)

    def __init__(self, number: int) -> None:
        self._handle = pynvml.nvmlDeviceGetHandleByIndex(number)

    def uuid(self) -> str:
        return str(pynvml.nvmlDeviceGetUUID(self._handle))

    def memory(self) -> Memory:
        try:
            found = pynvml.nvmlDeviceGetMemoryInfo(self._handle)
        except pynvml.NVMLError as error:
            if error.value != pynvml.NVML_ERROR_NOT_SUPPORTED:
                raise
            return _system_memory()  # The answer of a card with unified memory.
        return Memory(found.total, found.total - found.free)

    def busy_percent(self) -> int:
        return int(pynvml.nvmlDeviceGetUtilizationRates(self._handle).gpu)


class _AmdCard:
    """A card as the kernel's amdgpu driver shows it."""

    variables = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        # Only a processor's own graphics have a sensor for the northbridge's voltage.
        self.is_integrated = any(folder.glob("hwmon/*/in1_label"))

    def uuid(self) -> str:
        file = self._folder / "unique_id"
        return f"GPU-{file.read_text().strip()}" if file.exists() else ""

    def memory(self) -> Memory:
        own = Memory(self._number("mem_info_vram_total"), self._number("mem_info_vram_used"))
        if not self.is_integrated:
            return own
        system = _system_memory()  # That lacks what the firmware has set aside for graphics.
        return Memory(system.total + own.total, system.used + own.used)

    def busy_percent(self) -> int:
        return self._number("gpu_busy_percent")

    def _number(self, name: str) -> int:
        return int((self._folder / name).read_text())


@cache
def nvidia_cards() -> tuple[int, ...]:
    """The cards' numbers in `nvidia-smi`. Without a driver there are none."""
    try:
        pynvml.nvmlInit()
        return tuple(range(pynvml.nvmlDeviceGetCount()))
    except pynvml.NVMLError:
        return ()


@cache
def _amd_cards() -> tuple[_AmdCard, ...]:
    """The cards in the order of their PCI addresses."""
    folders = {file.parent.resolve() for file in _DRM.glob("card*/device/mem_info_vram_total")}
    return tuple(map(_AmdCard, sorted(folders)))


def all_cards() -> tuple[int, ...]:
    return nvidia_cards() or tuple(range(len(_amd_cards())))


def _card(number: int) -> _NvidiaCard | _AmdCard:
    return _NvidiaCard(number) if nvidia_cards() else _amd_cards()[number]


def visible_cards() -> tuple[int, ...]:
    """The cards that programs use by default. As in CUDA, an unknown name ends a list of them."""
    names = (_NvidiaCard if nvidia_cards() else _AmdCard).variables
    listed = next((os.environ[name] for name in names if name in os.environ), None)
    if listed is None:
        discrete = (n for n, card in enumerate(_amd_cards()) if not card.is_integrated)
        return nvidia_cards() or tuple(discrete) or all_cards()
    visible = []
    for name in listed.split(","):
        card = next((card for card in all_cards() if _is_named(card, name.strip())), None)
        if card is None:
            break
        visible.append(card)
    return tuple(dict.fromkeys(visible))


def _is_named(card: int, name: str) -> bool:
    return _card(card).uuid().startswith(name) if name.startswith("GPU-") else name == str(card)


def variables_for(cards: Collection[int]) -> dict[str, str]:
    """The environment in which a program sees only these cards."""
    if not cards:
        return {}
    numbers = ",".join(map(str, cards))
    if nvidia_cards() or not set(cards) <= set(all_cards()):
        return {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": numbers}
    # ROCm has an order of its own, and HIP then chooses among the cards that are left.
    uuids = [_card(card).uuid() for card in cards]
    return {
        "ROCR_VISIBLE_DEVICES": ",".join(uuids) if all(uuids) else numbers,
        "HIP_VISIBLE_DEVICES": ",".join(map(str, range(len(cards)))),
    }


def memory_of(cards: Iterable[int]) -> Memory | None:
    """The memory of these cards together, or None if one of them can't be read."""
    try:
        found = [_card(card).memory() for card in cards]
    except (pynvml.NVMLError, OSError, IndexError):
        return None
    if not found:
        return None
    return Memory(sum(each.total for each in found), sum(each.used for each in found))


def busy_percent(cards: Iterable[int]) -> int | None:
    """How much of the last moment the busiest of these cards computed, if they tell."""
    try:
        return max((_card(card).busy_percent() for card in cards), default=None)
    except (pynvml.NVMLError, OSError):
        return None
