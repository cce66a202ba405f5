"""The estimate of a model's memory, against what a real Ollama reports."""

import asyncio

import ollama

from shunter.cli.output import show_table
from shunter.config.root import Config
from shunter.llm.gpu.fit import fit_of
from shunter.llm.gpu.memory import GB
from shunter.local.starter import Starter

from .real_ollama import EMBEDDER, LARGE, MEDIUM, SMALL, real_ollama


def run() -> None:
    """The estimate of a model's memory, against what Ollama reports once it is loaded. In GB."""
    with real_ollama(LARGE, MEDIUM, SMALL, EMBEDDER, OLLAMA_FLASH_ATTENTION="1") as url:
        cases = [(model, size) for model in (LARGE, MEDIUM, SMALL) for size in (2048, 8192)]
        rows = [asyncio.run(_estimate_and_truth(url, *case)) for case in (*cases, (EMBEDDER, 512))]
    show_table(["MODEL", "CONTEXT", "WEIGHTS + CACHE", "WITH OVERHEAD", "REPORTED"], rows)


async def _estimate_and_truth(url: str, model: Starter, context: int) -> tuple[object, ...]:
    entry = {"id": f"ollama_chat/{model.name}", "api_base": url, "gpu": "g", "context": context}
    config = Config.model_validate({"gpus": {"g": {"vram_gb": 24}}, "models": {"m": entry}})
    fit = await fit_of(config, "m", None, None)
    async with ollama.AsyncClient(url) as client:
        await client.embed(model.name, [], options={"num_ctx": context})
        (size,) = (m.size or 0 for m in (await client.ps()).models if model.name in str(m.model))
    sizes = fit.weights_gb + fit.kv_cache_gb, fit.total_gb, size / GB
    return model.name, context, *(f"{size:.2f}" for size in sizes)
