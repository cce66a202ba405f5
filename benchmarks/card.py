"""Checks the GPU queue against a real card. For a minute it takes most of the card's free memory.

The report names the card, its driver and the models that were loaded, and nothing else of yours.
"""

import argparse
import asyncio
import json
import shlex
import subprocess
import sys
from collections.abc import Iterator
from contextlib import aclosing
from pathlib import Path

import openai

from shunter.cli.output import show_table
from shunter.config.models import ModelConfig, ServerConfig
from shunter.llm.gpu import cards
from shunter.llm.gpu.backends.ollama import OllamaServer
from shunter.llm.gpu.memory import GB, Estimate, gb
from shunter.llm.gpu.placement import is_loopback
from shunter.local.discovery import ollama_answers, ollama_url

from . import card_bundle, card_llama
from .harness import client_of, say, shunter

CONTEXT = 32768
_CUDA_CONTEXT = GB  # At most what a process takes beyond what it asks for.

Check = tuple[str, bool, str]


def _memory(card: int) -> cards.Memory:
    return cards.memory_of([card]) or sys.exit(f"NVML doesn't tell the memory of card {card}.")


def _figures(card: int) -> Iterator[Check]:
    query = "--query-gpu=name,driver_version,memory.total,memory.free"
    argv = ["nvidia-smi", f"--id={card}", query, "--format=csv,noheader,nounits"]
    name, driver, *sizes = subprocess.check_output(argv, text=True).strip().split(", ")
    (total, free), ours = (int(size) * 1024**2 for size in sizes), _memory(card)
    agree = abs(ours.total - total) + abs(ours.total - ours.used - free) < GB / 4
    detail = f"{name}, driver {driver}: {gb(ours.total - ours.used)} of {gb(ours.total)} is free"
    yield "NVML agrees with nvidia-smi", agree, detail


def _queue(card: int) -> Iterator[Check]:
    """The model and the lease each take over half of what is free, so they can't both fit."""
    memory = _memory(card)
    size = round(0.55 * (memory.total - memory.used) / GB, 2)
    take = [sys.executable, str(Path(__file__).with_name("take_memory.py")), str(card)]
    command = json.dumps(shlex.join([*take, str(size), "{port}"]))
    config = f'[gpus.main]\ncards = [{card}]\n[models.m]\ncommand = {command}\ngpu = "main"\n'
    with shunter(config) as running, client_of(running) as client:
        url, token = f"{running.status.url}/v1", running.defaults["admin_token"]

        def call() -> str | None:
            with openai.OpenAI(base_url=url, api_key=token) as chat:
                reply = chat.chat.completions.create(
                    model="m", messages=[{"role": "user", "content": "Hi."}]
                )
            return reply.choices[0].message.content

        call()
        (model,), before = (gpu := client.gpus()[0]).models, gpu.other_gb or 0
        right = model.measured and 0 <= model.vram_gb - size + 0.01 <= _CUDA_CONTEXT / GB
        yield "A load is measured", right, f"{model.vram_gb:g} GB, for {size:g} GB allocated"

        with subprocess.Popen(
            [*take, "0.5"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        ) as game:
            assert game.stdout
            game.stdout.readline()
            grown = (client.gpus()[0].other_gb or 0) - before
        right = 0.45 <= grown <= 0.5 + _CUDA_CONTEXT / GB
        yield "Another program is counted", right, f"{grown:.2f} GB, for 0.5 GB allocated"

        run = [sys.executable, "-m", "shunter", "gpu", "run", "--gb", str(size), *take, str(size)]
        done = subprocess.run(run, input="", capture_output=True, text=True, check=False)
        said = f"status {done.returncode}: {' '.join((done.stderr + done.stdout).split())}"
        yield "`gpu run` has the memory cleared", done.returncode == 3, said
        yield "The model comes back", call() == "Hi.", f"{client.gpus()[0].models[0].loads} loads"


async def _estimate(card: int, model: ModelConfig) -> Check:
    name = model.served_name
    async with aclosing(OllamaServer(str(model.ollama_base), None)) as server:
        if (shape := (await server.shapes({name})).get(name)) is None:
            return f"The estimate for {name}", False, "Ollama has no such model"
        estimate = Estimate.of(shape, model, CONTEXT)
        await server.unload(name, 60)
        before = _memory(card).used
        await server.load(model, {"num_ctx": CONTEXT}, (), 600)
        (loaded,) = (each for each in await server.loaded_models() if each.name == name)
        grown = _memory(card).used - before
        await server.unload(name, 60)
    taken = max(loaded.size or 0, grown)
    figures = (
        f"{gb(estimate.total)} at context {estimate.context}; Ollama says {gb(loaded.size or 0)}"
    )
    right = abs(estimate.total - taken) <= max(taken / 4, _CUDA_CONTEXT)
    return f"The estimate for {name}", right, f"{figures}, and the card {gb(grown)}"


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/check-gpu", description=__doc__)
    parser.add_argument("--card", type=int, default=0, help="its number in nvidia-smi")
    parser.add_argument(
        "models", nargs="*", help="models of the Ollama on this machine, to load and unload"
    )
    parser.add_argument("--llama-cpp", action="store_true", help="also check llama.cpp's memory")
    parser.add_argument("--swaps", action="store_true", help="only time swaps on llama.cpp")
    parser.add_argument("--bundle", type=Path, metavar="FOLDER", help="pack it for another machine")
    parser.add_argument("--llama-source", type=Path, metavar="CHECKOUT", help="for --bundle")
    parser.add_argument("--python", default="3.12", help="that machine's version, for --bundle")
    asked = parser.parse_args()
    if asked.bundle:
        if asked.llama_source is None:
            parser.error("--bundle needs --llama-source, with a checkout of llama.cpp")
        card_bundle.pack(asked.bundle, asked.llama_source, asked.python)
        return 0
    card = asked.card if asked.card in cards.nvidia_cards() else None
    if card is None:
        lack = f"This machine has no NVIDIA card {asked.card}, or no driver for it."
        if not (asked.llama_cpp or asked.swaps):
            sys.exit(lack)
        print(f"{lack} This is only a rehearsal, on the CPU.")
    if asked.swaps:
        card_llama.compare_swaps(card)
        return 0
    checks = [] if card is None else _checks(card, asked.models)
    if asked.llama_cpp:
        checks += card_llama.estimates(card)
    show_table(
        ["CHECK", "", ""], ((what, "ok" if ok else "FAILED", how) for what, ok, how in checks)
    )
    return not all(ok for _, ok, _ in checks)


def _checks(card: int, models: list[str]) -> list[Check]:
    table = {"kind": "ollama", "url": ollama_url()} if ollama_answers() else {}
    if models and not (table and is_loopback(table["url"])):
        sys.exit("No Ollama of this machine answers at OLLAMA_HOST.")
    if table and not models:
        say("To check the estimates too, name some of your Ollama's models.")
    checks = [*_figures(card), *_queue(card)]
    for name in models:
        model = ServerConfig.model_validate(table).model(name)
        checks.append(asyncio.run(_estimate(card, model)))
    return checks


if __name__ == "__main__":
    sys.exit(main())
