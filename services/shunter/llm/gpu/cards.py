"""The NVIDIA cards of this machine, as their driver reports them."""

import os
from collections.abc import Collection, Iterable
from functools import cache
from typing import NamedTuple

import psutil
import pynvml


class Memory(NamedTuple):
    total: int
    used: int
    """The bytes that all programs use, and the driver itself."""


@cache
def all_cards() -> tuple[int, ...]:
    """The cards' numbers in `nvidia-smi`. Without a driver there are none."""
    try:
        pynvml.nvmlInit()
        return tuple(range(pynvml.nvmlDeviceGetCount()))
    except pynvml.NVMLError:
        return ()


def visible_cards() -> tuple[int, ...]:
    """The cards that CUDA_VISIBLE_DEVICES leaves. As in CUDA, an unknown name ends its list."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None:
        return all_cards()
    visible = []
    for name in listed.split(","):
        card = next((card for card in all_cards() if _is_named(card, name.strip())), None)
        if card is None:
            break
        visible.append(card)
    return tuple(dict.fromkeys(visible))


def _is_named(card: int, name: str) -> bool:
    if not name.startswith("GPU-"):
        return name == str(card)
    return str(pynvml.nvmlDeviceGetUUID(pynvml.nvmlDeviceGetHandleByIndex(card))).startswith(name)


def total_of(cards: Collection[int]) -> int | None:
    """The memory of these cards. One that doesn't tell its own shares the machine's."""
    if not cards or not set(cards) <= set(all_cards()):
        return None
    memory = memory_of(cards)
    return memory.total if memory else psutil.virtual_memory().total


def memory_of(cards: Iterable[int]) -> Memory | None:
    """The memory of these cards together, or None if one doesn't tell, as with unified memory."""
    try:
        found = [
            pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByIndex(n)) for n in cards
        ]
    except pynvml.NVMLError:
        return None
    total = sum(card.total for card in found)
    return Memory(total, total - sum(card.free for card in found)) if found else None
