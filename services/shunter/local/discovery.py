"""Finds a model for a user who has configured none."""

import json
import os
import shutil
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass

import httpx
import ollama

from shunter.llm.gpu import cards
from shunter.llm.gpu.placement import is_loopback
from shunter_schemas import Json

from .folder import Folder

# litellm lists a price for each, without which no budget could cover it.
PAID_MODELS = {
    "ANTHROPIC_API_KEY": "anthropic/claude-sonnet-4-6",
    "OPENAI_API_KEY": "openai/gpt-5.4-mini",
    "GEMINI_API_KEY": "gemini/gemini-flash-latest",
    "OPENROUTER_API_KEY": "openrouter/deepseek/deepseek-v4-pro",
}
LAST_OLLAMA = "ollama.json"
"""In the data folder: what was found of the user's Ollama, the last time that it ran."""
_UNANSWERED = (ConnectionError, httpx.HTTPError, ollama.ResponseError, ValueError)


@dataclass(frozen=True)
class Found:
    name: str
    config: Json
    description: str


def _ollama() -> tuple[ollama.Client, str]:
    client = ollama.Client(timeout=3)
    return client, str(client._client.base_url).rstrip("/")  # It knows OLLAMA_HOST's many forms.


def ollama_url() -> str:
    return _ollama()[1]


def ollama_answers() -> bool:
    try:
        _ollama()[0].list()
    except _UNANSWERED:
        return False
    return True


def ollama_tables(url: str, gpus: Collection[str]) -> Json:
    """That Ollama as a server; in a queue, if this machine has a card."""
    server = {"kind": "ollama", "url": url}
    if gpus or not (is_loopback(url) and cards.visible_cards()):
        return {"servers": {"ollama": server}}
    return {"servers": {"ollama": server | {"gpu": "main"}}, "gpus": {"main": {}}}


def remember_ollama(folder: Folder, found: Found) -> None:
    folder.write(
        LAST_OLLAMA, json.dumps({"url": ollama_url(), "models": {found.name: found.config}})
    )


def expected_ollama(folder: Folder, gpus: Collection[str]) -> Json | None:
    """The tables for an Ollama that is there, but doesn't answer yet, as after a reboot."""
    if (path := folder.path / LAST_OLLAMA).exists():
        last = json.loads(path.read_text())
        if last["url"] == ollama_url():
            return {"models": last["models"], **ollama_tables(last["url"], gpus)}
    return ollama_tables(ollama_url(), gpus) if shutil.which("ollama") else None


def running_ollama() -> Found | None:
    """A chat model of the Ollama at OLLAMA_HOST: a loaded one, or else the newest."""
    client, base = _ollama()
    with suppress(*_UNANSWERED):
        loaded = {model.model for model in client.ps().models}
        names = [model.model for model in client.list().models if model.model]
        for name in sorted(names, key=lambda name: name not in loaded):
            shown = client.show(name)
            # A cloud model is listed like any other, but has no weights, and may be billed.
            if "completion" in (shown.capabilities or ()) and not name.endswith("cloud"):
                config = {"id": f"ollama_chat/{name}", "api_base": base}
                return Found(name, config, f"{name}, from the Ollama running at {base}")
    return None


def provider_key(say: Callable[[str], None], confirm: Callable[[str], bool] | None) -> Found | None:
    """A paid model whose key is in the environment, if the user agrees to pay for it."""
    for variable, model in PAID_MODELS.items():
        if not os.environ.get(variable):
            continue
        if confirm is None:
            say(f"{variable} is set, but a paid model needs consent: name it in the config file.")
        elif confirm(f"{variable} is set. Use {model}? The provider will bill you for each call."):
            config = {"id": model, "api_key_env": variable}
            return Found(model.rpartition("/")[2], config, f"{model}, paid for with {variable}")
    return None
