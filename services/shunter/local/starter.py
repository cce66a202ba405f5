"""The starter model: a private Ollama, and a small model from Hugging Face."""

import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

import httpx
from ollama import Client, ResponseError
from rich.console import Console

from shunter.base.errors import SetupError
from shunter.base.locks import locked
from shunter.base.paths import cache_dir
from shunter_schemas import Json

from . import programs
from .folder import Folder
from .supervisor import Program, Supervisor, answers

_CHATML = (
    "{{- range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}"
    "<|im_start|>assistant\n"
)
ON_THE_CPU = "It runs on the CPU, and uses no graphics card. For that, install Ollama."
_REFUSALS = (401, 403, 404)


@dataclass(frozen=True)
class Starter:
    name: str
    repository: str
    weights: str
    gigabytes: float
    verdict: str
    other_files: tuple[str, ...] = ()
    template: str = _CHATML

    @property
    def store(self) -> Path:
        """Its own Ollama store, which exists only once the model is whole."""
        return cache_dir() / "models" / self.name


STARTERS = (
    Starter(
        "qwen3-4b",
        "Qwen/Qwen3-4B-GGUF",
        "Qwen3-4B-Q4_K_M.gguf",
        2.5,
        "It is small: fair for questions and single commands, and weak at tasks of several steps.",
        # An empty think block is how Qwen3 is told to answer without reasoning first.
        template=_CHATML + "<think>\n\n</think>\n\n",
    ),
    Starter(
        "smollm2-1.7b",
        "HuggingFaceTB/SmolLM2-1.7B-Instruct",
        "model.safetensors",
        3.4,
        "It is very weak: enough to see Shunter work, often wrong, and lost in tasks of several "
        "steps.",
        other_files=("config.json", "generation_config.json", "special_tokens_map.json", "token*"),
    ),
)


def installed() -> Starter | None:
    return next((starter for starter in STARTERS if starter.store.exists()), None)


def serve(folder: Folder, say: Callable[[str], None]) -> tuple[Starter, Program, Json]:
    """The starter, installed if need be; the Ollama that serves it; and its config."""
    ollama, port = programs.ollama_bin(say) / "ollama", folder.port("ollama")
    (cache_dir() / "models").mkdir(exist_ok=True)
    with locked(cache_dir() / "models" / "install.lock"):
        if (starter := installed()) is None:
            starter = _first_offered(say)
            install(starter, download(starter, say), ollama, port, folder.logs)
    config = {
        "id": f"ollama_chat/{starter.name}",
        "api_base": f"http://127.0.0.1:{port}",
        "context": 8192,
        "max_output_tokens": 1024,
        "temperature": 0.2,
        "native_tools": False,
        "slots": 1,
        "timeout": 900,  # A CPU takes minutes to read a long prompt.
    }
    return starter, server(ollama, starter.store, port), config


def server(ollama: Path, store: Path, port: int) -> Program:
    env = {
        "PATH": os.defpath,
        "HOME": str(store),
        "OLLAMA_HOST": f"127.0.0.1:{port}",
        "OLLAMA_MODELS": str(store),
        "OLLAMA_NO_CLOUD": "1",
    }
    url = f"http://127.0.0.1:{port}/api/version"
    return Program("ollama", [ollama, "serve"], lambda: answers(url), env)


def install(starter: Starter, files: Path, ollama: Path, port: int, logs: Path) -> None:
    """Import the downloaded files into the starter's store, and delete them."""
    staging = starter.store.with_name(f"{starter.name}.staging")
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir()
    with (
        Supervisor(logs, say=lambda _: None) as supervisor,
        Console(stderr=True).status("Importing it into Ollama. This can take a few minutes."),
    ):
        supervisor.start([server(ollama, staging, port)])[0].wait_until_ready(120)
        try:
            _import(starter, files, port)
        except (ResponseError, ConnectionError, httpx.TransportError) as error:
            raise SetupError(f"Ollama could not import {starter.repository}: {error}") from None
    # The import also leaves the original weights in the store, and an unquantised copy.
    manifest = next(p for p in (staging / "manifests").rglob("*") if p.is_file()).read_text()
    for blob in (staging / "blobs").iterdir():
        if blob.name.replace("-", ":") not in manifest:
            blob.unlink()
    staging.rename(starter.store)
    shutil.rmtree(files)


def _import(starter: Starter, folder: Path, port: int) -> None:
    # `ollama create` would leave out the files in subfolders.
    patterns = (starter.weights, *starter.other_files)
    paths = (path for pattern in patterns for path in folder.glob(pattern))
    with Client(f"http://127.0.0.1:{port}", trust_env=False) as client:
        client.create(
            starter.name,
            quantize=None if starter.weights.endswith(".gguf") else "q8_0",
            files={str(path.relative_to(folder)): client.create_blob(path) for path in paths},
            template=starter.template,
            parameters={"stop": ["<|im_end|>"]},
        )


def _first_offered(say: Callable[[str], None]) -> Starter:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    for starter in STARTERS:
        try:
            get_hf_file_metadata(hf_hub_url(starter.repository, starter.weights), token=False)
            return starter
        except Exception as error:
            status = getattr(getattr(error, "response", None), "status_code", None)
            # A passing fault must not leave the user with the weaker model for good.
            if status not in _REFUSALS:
                raise _no_download(starter, error) from None
            say(f"Hugging Face refused {starter.repository} (HTTP {status}).")
    raise SetupError("No starter model can be had. Name a model in the config file.")


def download(starter: Starter, say: Callable[[str], None]) -> Path:
    from huggingface_hub import hf_hub_download, list_repo_files

    say(f"Downloading {starter.repository} ({starter.gigabytes} GB) into {cache_dir()} (once).")
    target = starter.store.with_name(f"{starter.name}.download")
    patterns = [starter.weights, *starter.other_files]
    try:
        # `snapshot_download` lists the files of a commit, which some mirrors of the hub can't do.
        for name in list_repo_files(starter.repository, token=False):
            if any(fnmatchcase(name, pattern) for pattern in patterns):
                hf_hub_download(starter.repository, name, local_dir=target, token=False)
    except Exception as error:
        raise _no_download(starter, error) from None
    say("Importing it into Ollama (once).")
    return target


def _no_download(starter: Starter, error: Exception) -> SetupError:
    return SetupError(
        f"Can't download {starter.repository} from Hugging Face: {error}\n"
        "Run this again to resume, or name a model in the config file."
    )
