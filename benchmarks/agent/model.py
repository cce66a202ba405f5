"""The benchmark's default model: SmolLM3-3B at Q4_0, on llama.cpp."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import hf_hub_download, list_repo_files
from uv import find_uv_bin

from ..harness import say
from ..real_llama import llama_binary, llama_server, packaged_binary
from .tasks import FOLDER

NAME = "HuggingFaceTB/SmolLM3-3B"
CONTEXT = 8192
_HERE = Path(__file__).parent


def weights() -> Path:
    if not (file := FOLDER / "smollm3-q4_0.gguf").exists():
        say(f"Downloading and converting {NAME}, which takes 6 GB.")
        os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
        FOLDER.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
            for name in list_repo_files(NAME):
                if "/" not in name and name.endswith((".json", ".safetensors", ".jinja")):
                    hf_hub_download(NAME, name, local_dir=scratch)
            whole, small = Path(scratch, "f16.gguf"), Path(scratch, "q4.gguf")
            python = [find_uv_bin(), "run", "--no-project", "--with", "gguf,ml_dtypes,numpy"]
            subprocess.run([*python, _HERE / "to_gguf.py", scratch, whole], check=True)
            quantize = packaged_binary().with_name("llama-quantize")
            subprocess.run([quantize, whole, small, "Q4_0"], check=True, capture_output=True)
            small.rename(file)
    return file


@contextmanager
def served() -> Iterator[str]:
    """Gives its `api_base`. With its second cache, triage and a goal don't evict each other."""
    argv: list[str | Path] = [
        llama_binary(),
        "--offline",
        "--host",
        "127.0.0.1",
        "--model",
        weights(),
    ]
    argv += ["--ctx-size", str(CONTEXT), "--parallel", "1", "--threads", str(os.cpu_count())]
    with llama_server("--chat-template-file", _HERE / "smollm3.jinja", argv=argv) as url:
        yield f"{url}/v1"
