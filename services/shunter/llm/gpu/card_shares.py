"""Works out what is on each card of a GPU that has several."""

from . import cards
from .state import Gpu


def read_cards(gpu: Gpu, numbers: tuple[int, ...]) -> None:
    """No server tells which card a model is on, so its share follows the memory that is in use."""
    readings = {card: memory for card in numbers if (memory := cards.memory_of([card]))}
    if len(readings) < len(numbers):
        gpu.cards = {}
        return
    placed = [resident for resident in gpu.present if resident.cards]
    for resident in placed:
        if set(resident.shares) != set(resident.cards):  # An earlier leader has placed it.
            resident.shares = dict.fromkeys(resident.cards, 1 / len(resident.cards))
    unexplained = {
        card: max(memory.used - sum(resident.size_on(card) for resident in placed), 1)
        for card, memory in readings.items()
    }
    shares = {card: size / sum(unexplained.values()) for card, size in unexplained.items()}
    for resident in gpu.present:
        if not resident.cards:
            resident.shares = shares
    for card, memory in readings.items():
        claimed = sum(resident.size_on(card) for resident in gpu.present)
        gpu.cards[card] = memory.total - max(memory.used - claimed, 0)
