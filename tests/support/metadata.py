"""The metadata of current models, and GGUF files that hold nothing else."""

import struct

GB = 1024**3
CONTEXT = 32768


def model(architecture, layers, heads, kv_heads, width, **more):
    keys = {"block_count": layers, "context_length": 131072, "attention.head_count": heads}
    keys |= {"attention.head_count_kv": kv_heads}
    keys |= {"attention.key_length": width, "attention.value_length": width}
    keys |= {name.replace("__", "."): value for name, value in more.items()}
    return {"general.architecture": architecture} | {
        f"{architecture}.{k}": v for k, v in keys.items()
    }


def cache_gb(values, window_values=0, window=0):
    """At 32k in f16, from the values that the architecture keeps for a token."""
    return 2 * (values * CONTEXT + window_values * (window + 512)) / GB


_GEMMA4 = {"attention__key_length_swa": 256, "attention__value_length_swa": 256}
TODAYS_MODELS = {
    "qwen3.5-27b": (
        model("qwen35", 64, 24, [0, 0, 0, 4] * 16, 256, full_attention_interval=4),
        cache_gb(32_768),
    ),
    "qwen3.5-27b-elsewhere": (
        model("qwen35", 64, 24, 4, 256, full_attention_interval=4),
        cache_gb(32_768),
    ),
    "gemma4-31b": (
        model(
            "gemma4",
            60,
            32,
            [16, 16, 16, 16, 16, 4] * 10,
            512,
            **_GEMMA4,
            attention__sliding_window=1024,
            attention__sliding_window_pattern=([True] * 5 + [False]) * 10,
        ),
        cache_gb(40_960, 409_600, 1024),
    ),
    "gemma4-with-shared-layers": (
        model(
            "gemma4",
            42,
            8,
            2,
            512,
            **_GEMMA4,
            attention__sliding_window=512,
            attention__sliding_window_pattern=([True] * 5 + [False]) * 7,
            attention__shared_kv_layers=18,
        ),
        cache_gb(4 * 2 * 1024, 20 * 2 * 512, 512),
    ),
    "glm-4.7-flash": (
        model(
            "glm4moelite", 47, 20, 20, 256, attention__kv_lora_rank=512, rope__dimension_count=64
        ),
        cache_gb(27_072),
    ),
    "gemma3-27b": (
        model("gemma3", 62, 32, 16, 128, attention__sliding_window=1024),
        cache_gb(40_960, 212_992, 1024),
    ),
    "gpt-oss-20b": (
        model("gptoss", 24, 64, 8, 64, attention__sliding_window=128),
        cache_gb(12_288, 12_288, 128),
    ),
}


def gguf(info):
    def text(value):
        return struct.pack("<Q", len(value)) + value.encode()

    def typed(value):
        match value:
            case str():
                return 8, text(value)
            case list():
                items = b"".join(typed(item)[1] for item in value)
                return 9, struct.pack("<IQ", typed(value[0])[0], len(value)) + items
        return (
            (7, struct.pack("?", value)) if type(value) is bool else (4, struct.pack("<I", value))
        )

    pairs = (text(key) + struct.pack("<I", typed(v)[0]) + typed(v)[1] for key, v in info.items())
    whole = b"GGUF" + struct.pack("<IQQ", 3, 0, len(info)) + b"".join(pairs)
    return whole + bytes(-len(whole) % 32)
