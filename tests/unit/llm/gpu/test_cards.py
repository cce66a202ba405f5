import pynvml
import pytest

from shunter.llm.gpu import cards


@pytest.mark.parametrize(
    ("listed", "visible"),
    [(None, (0, 1, 2)), ("", ()), ("-1", ()), ("2, 0", (2, 0)), ("1,7,2", (1,)), ("GPU-cc", (2,))],
)
def test_only_the_cards_that_cuda_would_use_count(monkeypatch, listed, visible):
    monkeypatch.setattr(cards, "nvidia_cards", lambda: (0, 1, 2))
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByIndex", lambda index: index)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetUUID", lambda index: f"GPU-{'abc'[index] * 8}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if listed is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", listed)
    assert cards.visible_cards() == visible


@pytest.fixture
def amd(tmp_path, monkeypatch):
    def add(name, address, total, used, *, integrated=False, unique_id=None):
        (device := tmp_path / "pci" / address / "hwmon" / "hwmon3").mkdir(parents=True)
        files = {"mem_info_vram_total": total, "mem_info_vram_used": used, "gpu_busy_percent": 40}
        files |= {"hwmon/hwmon3/in1_label": "vddnb"} if integrated else {}
        files |= {"unique_id": unique_id} if unique_id else {}
        for file, value in files.items():
            (device.parents[1] / file).write_text(f"{value}\n")
        (tmp_path / name).mkdir()
        (tmp_path / name / "device").symlink_to(device.parents[1])

    monkeypatch.setattr(cards, "_DRM", tmp_path)
    monkeypatch.setattr(cards, "nvidia_cards", tuple)
    monkeypatch.setattr(cards, "_amd_cards", cards._amd_cards.__wrapped__)
    monkeypatch.setattr(cards, "_system_memory", lambda: cards.Memory(1000, 300))
    for name in ("ROCR", "HIP", "CUDA"):
        monkeypatch.delenv(f"{name}_VISIBLE_DEVICES", raising=False)
    return add


def test_amds_cards_are_read_and_the_processors_own_graphics_left_out(amd, monkeypatch):
    amd("card0", "0000:12:00.0", 2, 1, integrated=True)
    amd("card2", "0000:03:00.0", 24, 4, unique_id="aa")
    amd("card1", "0000:07:00.0", 16, 2, unique_id="bb")
    assert (cards.visible_cards(), cards.memory_of([0, 1])) == ((0, 1), (40, 6))
    assert (cards.busy_percent([0]), cards.memory_of([3])) == (40, None)
    assert cards.variables_for([1]) == {
        "ROCR_VISIBLE_DEVICES": "GPU-bb",
        "HIP_VISIBLE_DEVICES": "0",
    }
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "GPU-bb")
    assert cards.visible_cards() == (1,)


def test_graphics_in_the_processor_have_the_systems_memory_too(amd):
    amd("card0", "0000:12:00.0", 96, 10, integrated=True)
    assert (cards.visible_cards(), cards.memory_of([0])) == ((0,), (1096, 310))
