"""A real llama.cpp server on loopback, which reads every prompt and is told what to reply."""

import json
import os
import subprocess
import tempfile
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import httpx

from shunter.base.paths import cache_dir
from shunter.local import programs
from shunter.local.folder import Folder
from shunter.local.starter import Starter
from shunter.local.supervisor import Program, Supervisor, answers
from shunter.testing import Prompt
from shunter.testing.server import serve
from shunter_schemas import Json

from .harness import say
from .real_ollama import SMALL, real_ollama

CONTEXT = 8192


@dataclass
class Llama:
    url: str = ""
    """For `api_base`."""
    counts: list[tuple[int, int]] = field(default_factory=list)
    """For each call, from the server's own timings: the tokens cached, and those evaluated."""


def llama_binary() -> Path:
    """conda-forge's build is months old, so a newer one can be named."""
    if own := os.environ.get("BENCH_LLAMA_SERVER"):
        return Path(own)
    return packaged_binary()


def packaged_binary() -> Path:
    return programs.installed(cache_dir(), "llama.cpp=9222", say) / "llama-server"


def llama_version() -> str:
    printed = subprocess.run([llama_binary(), "--version"], capture_output=True, text=True)
    lines = (printed.stdout + printed.stderr).splitlines()
    return next(f"llama.cpp {line}" for line in lines if line.startswith("version"))


def llama_argv(
    context: int = CONTEXT, *, second_cache: bool = False, chatml: bool = True
) -> list[str | Path]:
    """A server with one slot. Without `chatml`, each model has its file's template, if any."""
    options = ["--ctx-size", str(context), "--parallel", "1"]
    options += [] if second_cache else ["--cache-ram", "0"]
    options += ["--chat-template", "chatml"] if chatml else []
    return [llama_binary(), "--offline", "--host", "127.0.0.1", *options]


def llama_weights(model: Starter = SMALL) -> Path:
    if not model.store.exists():
        with real_ollama(model):  # Its import of the model is a GGUF file.
            pass
    return max((model.store / "blobs").iterdir(), key=lambda blob: blob.stat().st_size)


@contextmanager
def llama_server(*arguments: str | Path, argv: list[str | Path] | None = None) -> Iterator[str]:
    """Gives the server's URL. By default it has the small model."""
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Folder(Path(scratch))).create()
        base = f"http://127.0.0.1:{(port := folder.port('llama'))}"
        argv = [
            *(argv or llama_argv()),
            "--port",
            str(port),
            *(arguments or ("--model", llama_weights())),
        ]
        for_a_card = ("LD_LIBRARY_PATH", "CUDA_")
        env = {name: value for name, value in os.environ.items() if name.startswith(for_a_card)}
        env |= {"PATH": os.defpath, "HOME": scratch}
        with Supervisor(folder.logs, say) as supervisor:
            program = Program("llama", argv, lambda: answers(f"{base}/health"), env)
            supervisor.start([program])[0].wait_until_ready(120)
            yield base


@contextmanager
def llama_router(*names: str, most: int, argv: list[str | Path] | None = None) -> Iterator[str]:
    """A router that has the small model under each of these names, and loads `most` of them."""
    with tempfile.TemporaryDirectory() as models:
        for name in names:
            Path(models, f"{name}.gguf").symlink_to(llama_weights())
        with llama_server("--models-dir", models, "--models-max", str(most), argv=argv) as base:
            yield base


@contextmanager
def real_llama(words: Callable[[Prompt], str]) -> Iterator[Llama]:
    """A grammar makes it write `words`."""
    with llama_server() as base:
        llama = Llama()

        async def relay(request: Json) -> AsyncGenerator[Json, None]:
            grammar = f"root ::= {json.dumps(words(Prompt(request)), ensure_ascii=False)}"
            body = {k: v for k, v in request.items() if k != "response_format"}
            async with httpx.AsyncClient(base_url=base, timeout=600, trust_env=False) as http:
                reply = await http.post("/v1/chat/completions", json=body | {"grammar": grammar})
            for line in reply.raise_for_status().text.split("\n"):
                if line.startswith("data: {"):
                    if timings := (chunk := json.loads(line.removeprefix("data: "))).get("timings"):
                        llama.counts.append((timings["cache_n"], timings["prompt_n"]))
                    yield chunk

        with serve(relay, 0) as llama.url:
            yield llama
