"""Looks at this machine's card and model servers, and drafts a config for them."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import urlsplit

import httpx2
import psutil

from shunter.base.errors import SetupError
from shunter.config.models import OLLAMA_URL
from shunter.llm.gpu import cards
from shunter.llm.gpu.memory import GB
from shunter.llm.gpu.placement import is_loopback
from shunter_schemas import Json

from . import discovery
from .folder import is_free

GATEWAY_PORT = 8700
_USUAL_URLS = ("http://127.0.0.1:8080", "http://127.0.0.1:8000")
"""llama.cpp's and vLLM's."""


@dataclass(frozen=True)
class Server:
    kind: str
    url: str
    models: tuple[str, ...]
    swaps: bool = True
    """Whether it has been started so that the queue can unload its models."""


@dataclass
class Draft:
    lines: list[str] = field(default_factory=list)
    found: list[str] = field(default_factory=list)
    steps: list[str] = field(default_factory=list)
    """What is left for the user to do."""

    @property
    def text(self) -> str:
        return "\n".join(self.lines).rstrip() + "\n"


def find_servers(urls: Sequence[str]) -> list[Server]:
    """Those at these URLs; without any, at OLLAMA_HOST and on the usual ports of this machine."""
    servers = []
    for url in urls or (discovery.ollama_url(), *_USUAL_URLS):
        if server := _server_at(url.rstrip("/").removesuffix("/v1")):
            servers.append(server)
        elif urls:
            raise SetupError(f"No Ollama, llama.cpp or vLLM answers at {url}. Is it running?")
    return servers


def draft(servers: Sequence[Server], listener_port: int) -> Draft:
    draft = Draft(["# Shunter's config. docs/reference/configuration.md has every key.", ""])
    draft.lines += [
        "# The gateway: the pages, tasks, and the model endpoints for programs with a key."
    ]
    if is_free("127.0.0.1", GATEWAY_PORT) and listener_port != GATEWAY_PORT:
        draft.lines += [f"port = {GATEWAY_PORT}", ""]
    else:
        draft.lines += [f"# port = {GATEWAY_PORT}    # It was taken, so a free one is used.", ""]
    draft.lines += [
        "# Prompts and replies of your programs are erased after this time. Their figures stay.",
        'archive_retention = { call_text = "30d" }',
        "",
    ]
    if not servers:
        draft.found.append("No model server.")
        draft.steps.append("Start Ollama, llama.cpp or vLLM, and run `shunter init --force`.")
        return draft
    if any(is_loopback(server.url) for server in servers):
        _add_card(draft)
    listener_host, names = "127.0.0.1", set[str]()
    for server in servers:
        draft.found.append(f"{server.kind} at {server.url}. Its models: {len(server.models)}.")
        name = _new_name(server.kind.replace(".", "-"), names)
        url = server.url
        if is_loopback(url) and urlsplit(url).port == listener_port:
            listener_host = _address_on(listener_port)
            url = _move(draft, server, listener_port)
        _add_server(draft, name, server, url)
    _add_listener(draft, listener_host, listener_port)
    draft.lines += [
        "# The agent's own model. Without this table, it is the first one that can chat.",
        "# [tiers]",
        f"# local_standard = {_quoted(next((m for s in servers for m in s.models), 'NAME'))}",
    ]
    if not any(server.url.endswith(f":{listener_port}") for server in servers):
        draft.steps.append(f"Point your programs at http://127.0.0.1:{listener_port}.")
    draft.steps.append(
        "Your programs' prompts and replies will be erased after 30 days. For another time, edit "
        "archive_retention."
    )
    draft.steps.append(
        "Start Shunter with `shunter up`, or for good with `shunter service install`."
    )
    return draft


def _server_at(url: str) -> Server | None:
    def get(path: str) -> Json:
        with suppress(httpx2.HTTPError, httpx2.InvalidURL, ValueError):
            reply = httpx2.get(url + path, timeout=3, trust_env=not is_loopback(url))
            if reply.is_success and isinstance(document := reply.json(), dict):
                return document
        return {}

    listed = get("/v1/models").get("data") or []
    names = tuple(model["id"] for model in listed)
    owners = {model.get("owned_by") for model in listed}
    if "shunter" in owners:
        raise SetupError(f"Shunter itself answers at {url}. Name your server with --server URL.")
    if "version" in get("/api/version"):
        return Server(
            "ollama", url, tuple(m["model"] for m in get("/api/tags").get("models") or ())
        )
    if "llamacpp" in owners:
        return Server("llama.cpp", url, names, swaps=all("status" in model for model in listed))
    if "vllm" in owners:
        return Server("vllm", url, names, swaps="is_sleeping" in get("/is_sleeping"))
    return None


def _add_card(draft: Draft) -> None:
    draft.lines += ["# The card. Calls for its models wait in one queue.", "[gpus.main]"]
    visible = cards.visible_cards()
    if read := cards.memory_of(visible):
        maker = "NVIDIA" if cards.nvidia_cards() else "AMD"
        draft.found.append(f"{maker} cards: {len(visible)}, with {read.total / GB:.0f} GB.")
        draft.lines.append(f"cards = {list(visible)}    # Their memory is read.")
    else:
        memory = round(psutil.virtual_memory().total / GB)
        draft.found.append(f"No card that Shunter can read, and {memory} GB of RAM.")
        draft.lines.append(f"vram_gb = {memory}    # The machine's RAM, as no card was found.")
        draft.steps.append("If this machine has a card, set gpus.main.vram_gb to its memory.")
    draft.lines.append("")


def _add_server(draft: Draft, name: str, server: Server, url: str) -> None:
    draft.lines += [
        "# Each of its models is offered under its own name, and runs as the server is set up.",
        f"[servers.{name}]",
        f"kind = {_quoted(server.kind)}",
        f"url = {_quoted(url)}",
    ]
    if not is_loopback(url):
        draft.steps.append(f"For a queue, give servers.{name} a `gpu`, with its [gpus.NAME] table.")
    elif not server.swaps:
        flags = "--models-dir" if server.kind == "llama.cpp" else "--enable-sleep-mode"
        draft.steps.append(
            f'For a queue, start {server.kind} with {flags}, and set its gpu = "main".'
        )
    else:
        draft.lines.append('gpu = "main"')
    if server.kind == "ollama" and is_loopback(url):
        _add_ollamas_settings(draft, name)
    draft.lines.append("")


def _add_ollamas_settings(draft: Draft, name: str) -> None:
    """Ollama tells neither of these, and its service may not have this shell's variables."""
    slots = os.environ.get("OLLAMA_NUM_PARALLEL", "")
    cache = os.environ.get("OLLAMA_KV_CACHE_TYPE", "")
    if slots.isdecimal() and int(slots) > 0:
        draft.lines.append(f"slots = {int(slots)}    # OLLAMA_NUM_PARALLEL")
    else:
        draft.lines.append("# slots = 1    # OLLAMA_NUM_PARALLEL")
        draft.steps.append(
            f"If Ollama has OLLAMA_NUM_PARALLEL set, repeat it as servers.{name}.slots."
        )
    if cache in ("q8_0", "q4_0"):
        draft.lines.append(f'kv_cache_type = "{cache}"    # OLLAMA_KV_CACHE_TYPE')
    else:
        draft.lines.append('# kv_cache_type = "f16"    # OLLAMA_KV_CACHE_TYPE')


def _move(draft: Draft, server: Server, port: int) -> str:
    """Shunter takes the server's port, so that no program has to change. Gives its new URL."""
    new = next(each for each in range(port + 1, 65536) if is_free("127.0.0.1", each))
    if server.kind == "ollama":
        draft.steps.append(
            f"Move Ollama to port {new}, so that Shunter can take {port}. For its usual service:\n"
            "     sudo mkdir -p /etc/systemd/system/ollama.service.d\n"
            f"     printf '[Service]\\nEnvironment=OLLAMA_HOST=127.0.0.1:{new}\\n' |\n"
            "       sudo tee /etc/systemd/system/ollama.service.d/zz-shunter.conf\n"
            "     sudo systemctl daemon-reload && sudo systemctl restart ollama"
        )
    else:
        draft.steps.append(
            f"Start {server.kind} with --port {new}, so that Shunter can take {port}."
        )
    return f"http://127.0.0.1:{new}"


def _add_listener(draft: Draft, host: str, port: int) -> None:
    usual = "Ollama's own port" if OLLAMA_URL.endswith(f":{port}") else "A port"
    draft.lines += [
        f"# {usual}, for programs that have no key.",
        "[listeners.local]",
        f"port = {port}",
    ]
    meaning = "# Whoever reaches it may pull, create, copy and delete models."
    if host == "127.0.0.1":
        draft.lines += [f"manage = true    {meaning}", ""]
    else:
        draft.lines += [f"host = {_quoted(host)}    # Where the server has listened."]
        draft.lines += [f"# manage = true    {meaning}", ""]
        draft.steps.append(
            "If your network may pull and delete models, set listeners.local.manage."
        )


def _address_on(port: int) -> str:
    """Where this port is open now. Programs on other machines may count on that."""
    with suppress(psutil.Error):
        for each in psutil.net_connections("tcp"):
            is_open = each.status == psutil.CONN_LISTEN and each.laddr and each.laddr.port == port
            if is_open and each.laddr and each.laddr.ip in ("0.0.0.0", "::"):
                return "0.0.0.0"
    return "127.0.0.1"


def _new_name(name: str, taken: set[str]) -> str:
    name = f"{name}-{len(taken) + 1}" if name in taken else name
    taken.add(name)
    return name


def _quoted(text: str) -> str:
    """JSON's escapes are TOML's too."""
    return json.dumps(text, ensure_ascii=False)
