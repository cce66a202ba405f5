"""Rankings, and how those of words and of meaning are joined."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


def best_first(scores: Mapping[T, float]) -> list[T]:
    return sorted(scores, key=lambda item: -scores[item])


def fused(*rankings: Mapping[T, float]) -> dict[T, float]:
    """The sum of the scores, with each ranking's scaled from 0 to 1.

    Unlike a fusion of ranks, this keeps a clear lead, such as that of an exact name.
    """
    total: dict[T, float] = defaultdict(float)
    for scores in filter(None, rankings):
        low, high = min(scores.values()), max(scores.values())
        for item, score in scores.items():
            total[item] += (score - low) / (high - low) if high > low else 1
    return total
