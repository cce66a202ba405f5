"""A GPU as NVML reports it."""

import pynvml
import pytest

from shunter.llm.gpu import cards

from .ollama import GB


@pytest.fixture
def card(ollama, monkeypatch):
    """A 24 GB card in NVML's own structure. Each loaded model takes 1 GB more than it reports."""

    def memory(handle):
        used = card.others + sum(ollama.weights[name] + GB for name in ollama.loaded)
        return pynvml.c_nvmlMemory_t(total=24 * GB, free=24 * GB - used, used=used)

    class card:  # noqa: N801
        others = 2 * GB

    monkeypatch.setattr(cards, "nvidia_cards", lambda: (0,))
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByIndex", lambda index: index)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetMemoryInfo", memory)
    return card
