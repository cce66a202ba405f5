"""Models with random weights, one for each kind of cache. They write letters, and no sense.

Each character is a token, so the size of a prompt is known without a tokenizer.
"""

import math
import string
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal, TypeAlias

import gguf
import numpy as np

Kind: TypeAlias = Literal["full", "hybrid", "window"]

_ARCHITECTURES = {"full": "llama", "hybrid": "lfm2", "window": "gemma3"}
_WINDOW = 128
_QUANT = gguf.GGMLQuantizationType.Q4_0
_LETTERS = ["▁", *string.ascii_lowercase]
# As Qwen3's does, it opens the reply with a think block of four tokens, which earlier turns lack.
_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n<think>\n\n</think>\n\n{% endif %}"
)
_VOCABULARY = {
    "<unk>": gguf.TokenType.UNKNOWN,
    **dict.fromkeys(["<s>", "<|im_end|>", "<|im_start|>"], gguf.TokenType.CONTROL),
    **dict.fromkeys(["<think>", "</think>", "\n\n"], gguf.TokenType.USER_DEFINED),
    **{f"<0x{byte:02X}>": gguf.TokenType.BYTE for byte in range(256)},
    **dict.fromkeys(_LETTERS, gguf.TokenType.NORMAL),
}


@dataclass(frozen=True)
class Size:
    width: int = 128
    inner: int = 128
    heads: int = 2
    kv_heads: int = 2
    layers: int = 6


TINY = Size()
EIGHT_BILLION = Size(width=4096, inner=14336, heads=32, kv_heads=8, layers=36)


def write_model(path: Path, kind: Kind, seed: int = 1, size: Size = TINY, parts: int = 1) -> None:
    """With several `parts`, each file has its number after the name."""
    tensors = _tensors(kind, size)
    in_a_part = math.ceil(len(tensors) / parts) if parts > 1 else 0
    file = gguf.GGUFWriter(path, _ARCHITECTURES[kind], split_max_tensors=in_a_part)
    _describe(file, kind, size)
    chance = np.random.default_rng(seed)

    def drawn(shape: tuple[int, ...]) -> Any:
        return chance.standard_normal(shape, np.float32) * 1.7 / math.sqrt(size.width)

    @cache
    def quantised(shape: tuple[int, ...]) -> Any:
        """The layers of a large model share their numbers, so that it is made in seconds."""
        return gguf.quantize(drawn(shape), _QUANT)

    for name, shape in tensors.items():
        if size != TINY and name.startswith("blk.") and shape[-1] >= size.width and len(shape) > 1:
            file.add_tensor(f"{name}.weight", quantised(shape), raw_dtype=_QUANT)
            continue
        values = np.ones(shape, np.float32) if len(shape) == 1 else drawn(shape)
        if name == "output":  # No other token is ever the likeliest.
            values[: -len(_LETTERS) + 1] = 0
        file.add_tensor(f"{name}.weight", values)
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()


def _attends(kind: Kind, layer: int) -> bool:
    return kind != "hybrid" or layer % 3 == 1


def _describe(file: gguf.GGUFWriter, kind: Kind, size: Size) -> None:
    file.add_tokenizer_model("llama")
    file.add_token_list(list(_VOCABULARY))
    file.add_token_types(list(_VOCABULARY.values()))
    file.add_token_scores([0.0] * len(_VOCABULARY))
    file.add_add_space_prefix(False)
    file.add_chat_template(_TEMPLATE)
    file.add_context_length(16384)
    file.add_embedding_length(size.width)
    file.add_feed_forward_length(size.inner)
    file.add_block_count(size.layers)
    file.add_layer_norm_rms_eps(1e-5)
    file.add_head_count(size.heads)
    file.add_head_count_kv([size.kv_heads if _attends(kind, n) else 0 for n in range(size.layers)])
    file.add_key_length(size.width // size.heads)
    file.add_value_length(size.width // size.heads)
    if kind == "hybrid":
        file.add_shortconv_l_cache(3)
    if kind == "window":
        file.add_sliding_window(_WINDOW)


def _tensors(kind: Kind, size: Size) -> dict[str, tuple[int, ...]]:
    """The shape of each, by its name."""
    vector, square, head = (size.width,), (size.width, size.width), (size.width // size.heads,)
    tensors: dict[str, tuple[int, ...]] = {}
    tensors["token_embd"] = tensors["output"] = len(_VOCABULARY), size.width
    tensors["token_embd_norm" if kind == "hybrid" else "output_norm"] = vector
    for layer in range(size.layers):
        own: dict[str, tuple[int, ...]] = dict.fromkeys(["attn_norm", "ffn_norm"], vector)
        own |= dict.fromkeys(["ffn_gate", "ffn_up"], (size.inner, size.width))
        own["ffn_down"] = size.width, size.inner
        if not _attends(kind, layer):
            own["shortconv.conv"], own["shortconv.out_proj"] = (size.width, 3), square
            own["shortconv.in_proj"] = 3 * size.width, size.width
        else:
            own |= dict.fromkeys(["attn_q", "attn_output"], square)
            own |= dict.fromkeys(["attn_k", "attn_v"], (size.kv_heads * head[0], size.width))
            if kind != "full":
                own |= dict.fromkeys(["attn_q_norm", "attn_k_norm"], head)
        if kind == "window":
            own |= dict.fromkeys(["post_attention_norm", "post_ffw_norm"], vector)
        tensors |= {f"blk.{layer}.{name}": shape for name, shape in own.items()}
    return tensors
