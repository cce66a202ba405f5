"""The NVIDIA cards of this machine, as their driver reports them."""

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

import pynvml


class Memory(NamedTuple):
    total: int
    used: int
    """By all programs, and by the driver itself."""


@cache
def all_cards() -> tuple[int, ...]:
    """Their numbers in `nvidia-smi`. None without a driver."""
    try:
        pynvml.nvmlInit()
        return tuple(range(pynvml.nvmlDeviceGetCount()))
    except pynvml.NVMLError:
        return ()


def memory_of(cards: Iterable[int]) -> Memory | None:
    """Of these cards together. None if one doesn't tell, as one with unified memory doesn't."""
    try:
        found = [
            pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByIndex(n)) for n in cards
        ]
    except pynvml.NVMLError:
        return None
    total = sum(card.total for card in found)
    return Memory(total, total - sum(card.free for card in found)) if found else None
