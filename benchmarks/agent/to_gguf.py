"""Write a Granite 3 or SmolLM3 checkpoint as an f16 GGUF, without torch.

Needs gguf, ml_dtypes and numpy.  Usage: to_gguf.py MODEL_FOLDER OUT.gguf
Then: llama-quantize OUT.gguf SMALL.gguf Q4_0
"""

import json
import struct
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes
import numpy as np

ARCHITECTURES = {
    "granite": (gguf.MODEL_ARCH.GRANITE, "refact"),
    "smollm3": (gguf.MODEL_ARCH.SMOLLM3, "smaug-bpe"),
}


def tensors(folder: Path) -> Iterator[tuple[str, Any]]:
    for path in sorted(folder.glob("*.safetensors")):
        with path.open("rb") as file:
            (length,) = struct.unpack("<Q", file.read(8))
            header = json.loads(file.read(length))
        header.pop("__metadata__", None)
        for name, entry in header.items():
            assert entry["dtype"] == "BF16", entry
            offset = 8 + length + entry["data_offsets"][0]
            yield name, np.memmap(path, ml_dtypes.bfloat16, "r", offset, tuple(entry["shape"]))


def interleaved(weights: Any, heads: int) -> Any:
    """llama.cpp rotates neighbouring pairs, where transformers rotates the two halves of a head."""
    return weights.reshape(heads, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)


def write_vocabulary(out: Any, folder: Path, size: int, splitter: str) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    tokens, kinds = [f"[PAD{i}]" for i in range(size)], [gguf.TokenType.UNUSED] * size
    for text, i in tokenizer["model"]["vocab"].items():
        tokens[i], kinds[i] = text, gguf.TokenType.NORMAL
    for added in tokenizer["added_tokens"]:
        tokens[added["id"]] = added["content"]
        kinds[added["id"]] = (
            gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        )
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre(splitter)
    out.add_token_list(tokens)
    out.add_token_types(kinds)
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(out)
    out.add_add_bos_token(False)


def main(folder: Path, target: str) -> None:
    config = json.loads((folder / "config.json").read_text())
    architecture, splitter = ARCHITECTURES[config["model_type"]]
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    out = gguf.GGUFWriter(target, gguf.MODEL_ARCH_NAMES[architecture], use_temp_file=True)
    out.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    out.add_block_count(config["num_hidden_layers"])
    out.add_context_length(config["max_position_embeddings"])
    out.add_embedding_length(config["hidden_size"])
    out.add_feed_forward_length(config["intermediate_size"])
    out.add_head_count(heads["q_proj"])
    out.add_head_count_kv(heads["k_proj"])
    out.add_rope_freq_base(config["rope_theta"])
    out.add_rope_dimension_count(config["hidden_size"] // heads["q_proj"])
    out.add_layer_norm_rms_eps(config["rms_norm_eps"])
    out.add_vocab_size(config["vocab_size"])
    if architecture == gguf.MODEL_ARCH.GRANITE:
        out.add_attention_scale(config["attention_multiplier"])
        out.add_embedding_scale(config["embedding_multiplier"])
        out.add_residual_scale(config["residual_multiplier"])
        out.add_logit_scale(config["logits_scaling"])
    write_vocabulary(out, folder, config["vocab_size"], splitter)
    names = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    for name, weights in tensors(folder):
        weights = np.asarray(weights).astype(np.float32)
        if count := heads.get(name.split(".")[-2]):
            weights = interleaved(weights, count)
        out.add_tensor(
            str(names.get_name(name, (".weight",))),
            weights.astype(np.float16) if weights.ndim > 1 else weights,
        )
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


main(Path(sys.argv[1]), sys.argv[2])
