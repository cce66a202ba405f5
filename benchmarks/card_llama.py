"""The checks of `scripts/check-gpu` that need llama.cpp. Without a card, the models are tiny."""

import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import get_args
from unittest.mock import patch

import openai

from shunter.llm.gpu import cards
from shunter.llm.gpu.memory import GB
from shunter.local.model_folders import model_folders

from . import swaps
from .harness import client_of, say, shunter
from .random_model import EIGHT_BILLION, TINY, Kind, write_model
from .real_llama import llama_binary

_CUDA_CONTEXT_GB = 1


@contextmanager
def _random_models(card: int | None) -> Iterator[Path]:
    """A folder with a model of each kind."""
    size = TINY if card is None else EIGHT_BILLION
    say(f"Making three models of {size.layers} layers and a width of {size.width}.")
    with tempfile.TemporaryDirectory() as folder:
        for kind in get_args(Kind):
            write_model(Path(folder, f"{kind}.gguf"), kind, size=size)
        yield Path(folder)


def estimates(card: int | None) -> Iterator[tuple[str, bool, str]]:
    """Shunter runs llama.cpp itself. Each model's estimate is compared with what the card loses."""
    gpu = "" if card is None else f"[gpus.main]\ncards = [{card}]\n"
    path = f"{llama_binary().parent}{os.pathsep}{os.environ['PATH']}"
    with _random_models(card) as folder, patch.dict(os.environ, PATH=path):
        server = f'[servers.own]\nkind = "llama.cpp"\nmodels_dir = {json.dumps(str(folder))}\n'
        with shunter(gpu + server) as running, client_of(running) as client:
            url, token = f"{running.status.url}/v1", running.defaults["admin_token"]
            for row in model_folders(None)[0].rows():
                with openai.OpenAI(base_url=url, api_key=token) as chat:
                    chat.chat.completions.create(
                        model=row.name, messages=[{"role": "user", "content": "Hi."}], max_tokens=5
                    )
                (taken,) = (each for each in client.gpus()[0].models if row.name in each.models)
                figures = f"{row.vram_gb:g} GB at context {row.context} in {row.slots} slots"
                if card is None:
                    yield f"The {row.name} model runs", taken.state == "loaded", figures
                    continue
                slack = max(taken.vram_gb / 4, _CUDA_CONTEXT_GB)
                right = taken.measured and abs(row.vram_gb - taken.vram_gb) <= slack
                figures += f"; the card says {taken.vram_gb:g} GB"
                yield f"The estimate for the {row.name} model", right, figures


def compare_swaps(card: int | None) -> None:
    memory = None if card is None else cards.memory_of([card])
    total = memory.total if memory else None
    with _random_models(card) as folder:
        models = swaps.Models(folder / "full.gguf", folder / "hybrid.gguf", usual_is_random=True)
        swaps.compare(models, round(total / GB) if total else 1)
