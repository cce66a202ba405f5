import pynvml
import pytest

from shunter.llm.gpu import cards


@pytest.mark.parametrize(
    ("listed", "visible"),
    [(None, (0, 1, 2)), ("", ()), ("-1", ()), ("2, 0", (2, 0)), ("1,7,2", (1,)), ("GPU-cc", (2,))],
)
def test_only_the_cards_that_cuda_would_use_count(monkeypatch, listed, visible):
    monkeypatch.setattr(cards, "all_cards", lambda: (0, 1, 2))
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByIndex", lambda index: index)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetUUID", lambda index: f"GPU-{'abc'[index] * 8}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if listed is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", listed)
    assert cards.visible_cards() == visible
