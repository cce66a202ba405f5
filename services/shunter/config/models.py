"""The tables of the config file for models, their servers, their GPUs and their tiers."""

import ipaddress
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal, Self, TypeAlias
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    Field,
    JsonValue,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from shunter_schemas import Chat, Json, Priority

from .section import Dollars, FolderPath, HttpUrl, Section, secret_in

CPU = "cpu"
IN_PROCESS = "python/"
OLLAMA = "ollama_chat/"
OLLAMA_URL = "http://127.0.0.1:11434"
LEAST_OLLAMA_CONTEXT = 4096
"""What Ollama gives a model on the smallest cards, unless it is told otherwise."""
TASK_CONTEXT = 16384
LOAD_OPTIONS = frozenset(
    {"num_ctx", "num_batch", "num_gpu", "main_gpu", "use_mmap", "num_thread", "draft_num_predict"}
)
"""Ollama loads a model again when one of these changes."""
_PRIVATE_DOMAINS = (
    ".localhost",
    ".local",
    ".lan",
    ".home",
    ".home.arpa",
    ".internal",
    ".svc",
    ".ts.net",
)
_UNIT_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_NUMBER, _UNIT = r"(?:\d+(?:\.\d*)?|\.\d+)", f"(?:{'|'.join(_UNIT_SECONDS)})"
_LONGEST_DURATION = 40
_ONLY_FOR_A_FOLDER = "arguments are for the models of a server with a models_dir"
_NO_SLOTS_TO_SAVE = "slots_dir needs a gpu, and a llama.cpp server or a command that starts one"

KvCacheType: TypeAlias = Literal["f16", "q8_0", "q4_0"]
Protocol: TypeAlias = Literal["openai", "responses", "anthropic"]
Backend: TypeAlias = Literal["llama.cpp", "vllm"]


def _as_root(url: str) -> str:
    return url.rstrip("/").removesuffix("/v1")


def _has_cloud_tag(id: str) -> bool:
    return ollama_name(id).endswith((":cloud", "-cloud"))


def _is_ollamas_own(url: str) -> bool:
    return f".{urlsplit(url).hostname}".endswith(".ollama.com")


def is_private(host: str) -> bool:
    """Whether the name alone shows that the host is in a private network."""
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith(_PRIVATE_DOMAINS)


def _as_chat(id: str) -> str:
    # With "ollama/" litellm would flatten a chat into one prompt.
    return re.sub(r"^ollama/", OLLAMA, id)


def _as_keep_alive(value: str | int) -> str | int:
    """Ollama takes a number of seconds, or a duration with units; not a number in quotes."""
    if isinstance(value, int) or re.fullmatch(r"-?\d+", value):
        return int(value)
    if seconds_of(value) is None or not value[-1].isalpha():
        raise ValueError('write seconds, a duration such as "30m" or "1h30m", or -1 for ever')
    return value


KeepAlive: TypeAlias = Annotated[str | int, AfterValidator(_as_keep_alive)]


def seconds_of(keep_alive: object) -> float | None:
    """A `keep_alive` in seconds, which are below 0 for ever. None if it is no valid one."""
    text = str(keep_alive)
    if len(text) > _LONGEST_DURATION:
        return None
    if re.fullmatch(rf"[+-]?{_NUMBER}", text):
        return float(text)
    if not re.fullmatch(rf"[+-]?({_NUMBER}{_UNIT})+", text):
        return None
    parts = re.findall(rf"({_NUMBER})({_UNIT})", text)
    seconds = sum(float(number) * _UNIT_SECONDS[unit] for number, unit in parts)
    return -seconds if text.startswith("-") else seconds


class GpuConfig(Section):
    vram_gb: PositiveFloat | None = None
    cards: Annotated[tuple[NonNegativeInt, ...], Field(min_length=1)] | None = None
    host: str | None = None
    max_wait_foreground: PositiveFloat = 300
    max_wait_background: PositiveFloat = 1800
    max_coding_jobs: PositiveInt = 1

    @property
    def max_wait(self) -> dict[Priority, float]:
        return {"foreground": self.max_wait_foreground, "background": self.max_wait_background}


class _Served(Section):
    """The keys that a server passes on to its models."""

    api_key_env: str | None = None
    context: PositiveInt | None = None
    keep_alive: KeepAlive | None = None
    gpu: str | None = None
    slots: PositiveInt | None = None
    kv_cache_type: KvCacheType = "f16"
    slots_dir: FolderPath | None = None
    slots_gb: NonNegativeFloat = 20
    models_dir: FolderPath | None = None
    arguments: tuple[str, ...] = ()

    @property
    def saves_slots(self) -> bool:
        return bool((self.slots_dir or self.models_dir) and self.slots_gb)

    @property
    def folder_url(self) -> str | None:
        """Stands for a server that Shunter runs itself, where each model has a port of its own."""
        return f"{self.models_dir.absolute().as_uri()}#{self.gpu}" if self.models_dir else None

    @property
    def api_key(self) -> str | None:
        return secret_in(self.api_key_env)

    @model_validator(mode="after")
    def _check_key(self) -> Self:
        if self.api_key_env and not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", self.api_key_env):
            raise ValueError("api_key_env is the name of an environment variable, not the key")
        if self.arguments and not self.models_dir:
            raise ValueError(_ONLY_FOR_A_FOLDER)
        return self


class ServerConfig(_Served):
    kind: Literal["ollama", Backend]
    url: Annotated[HttpUrl, AfterValidator(_as_root)] = OLLAMA_URL

    @property
    def api_base(self) -> str:
        return self.folder_url or (self.url if self.kind == "ollama" else f"{self.url}/v1")

    def serves(self, own: Json) -> bool:
        """Whether a model's table is for this server."""
        id, base = _as_chat(str(own.get("id", ""))), own.get("api_base")
        if folder := own.get("models_dir"):
            is_ours = Path(folder).expanduser() == self.models_dir
            return is_ours and own.get("gpu", self.gpu) == self.gpu
        if self.models_dir:
            return not (id or base or "command" in own)
        if "command" in own or (base and _as_root(str(base)) != self.url):
            return False
        if self.kind == "ollama":
            return not id or id.startswith(OLLAMA)
        return not id or (id.startswith("openai/") and bool(base))

    @model_validator(mode="after")
    def _check_url(self) -> Self:
        has_url = "url" in self.model_fields_set
        if self.models_dir and (has_url or self.api_key_env or self.kind != "llama.cpp"):
            raise ValueError(
                'with a models_dir, Shunter runs the server itself. Set kind = "llama.cpp", and '
                "neither url nor api_key_env"
            )
        if self.models_dir and self.gpu is None:
            raise ValueError("there are several GPUs, so set the gpu that its models run on")
        if self.kind != "ollama" and not (has_url or self.models_dir):
            raise ValueError(f"a server of the kind {self.kind} needs its url")
        if self.slots_dir and (self.kind != "llama.cpp" or self.gpu in (None, CPU)):
            raise ValueError(_NO_SLOTS_TO_SAVE)
        return self

    def table_for(self, name: str, own: Json) -> Json:
        """The table of one of its models, in which the model's `own` keys stand."""
        is_ollama = self.kind == "ollama"
        id = _as_chat(str(own.get("id", (OLLAMA if is_ollama else "openai/") + name)))
        in_cloud = is_ollama and (
            own.get("remote") or _has_cloud_tag(id) or _is_ollamas_own(self.url)
        )
        elsewhere = {"gpu", "slots"} if in_cloud else set()
        shared = self.model_dump(include=set(_Served.model_fields) - elsewhere, exclude_unset=True)
        backend = {} if is_ollama else {"backend": self.kind}
        address = {} if self.models_dir else {"api_base": self.api_base}
        return {**shared, **backend, **own, "id": id, **address}

    def model(self, name: str, *, remote: bool = False) -> "ModelConfig":
        return ModelConfig(**self.table_for(name, {"remote": remote}))


class ModelConfig(_Served):
    id: Annotated[str, Field(min_length=1), AfterValidator(_as_chat)]
    api_base: HttpUrl | None = None
    protocols: tuple[Protocol, ...] | None = None
    remote: bool = False
    backend: Backend | None = None
    command: str | None = None
    also: tuple[str, ...] = ()
    temperature: NonNegativeFloat | None = None
    max_output_tokens: PositiveInt | None = None
    think: bool | Literal["minimal", "low", "medium", "high", "xhigh", "max"] | None = None
    options: dict[str, JsonValue] = Field(default_factory=dict)
    timeout: PositiveFloat | None = None
    attempts: PositiveInt = 3
    native_tools: bool | None = None
    cache_points: bool = True
    requests_per_minute: PositiveInt | None = None
    usd_per_million_input: Dollars | None = None
    usd_per_million_output: Dollars | None = None
    usd_per_million_cached_input: Dollars | None = None

    vram_gb: PositiveFloat | None = None
    allow_spill: bool = True
    preload: bool = False
    pinned: bool = False

    @property
    def kept_for(self) -> str | int | None:
        """The `keep_alive` of calls that have none."""
        if self.preload or (self.pinned and self.keep_alive is None):
            return -1
        return self.keep_alive

    @property
    def output_cap(self) -> int:
        """The output limit of a task's call, and of a paid call that has none."""
        return self.max_output_tokens or 8192

    @property
    def ollama_base(self) -> str | None:
        """The server's URL, if the model is Ollama's."""
        if not self.id.startswith(OLLAMA):
            return None
        return (self.api_base or OLLAMA_URL).rstrip("/")

    @property
    def in_ollamas_cloud(self) -> bool:
        """Whether its Ollama only passes its calls on, as a tag such as `120b-cloud` says."""
        if self.ollama_base is None:
            return False
        return self.remote or _has_cloud_tag(self.id) or _is_ollamas_own(self.ollama_base)

    @property
    def may_be_local(self) -> bool:
        """False if its table has a sign of the cloud, and doesn't say `remote = false`."""
        if self.in_ollamas_cloud or self.remote:
            return False
        if self.gpu or self.on_own_server or self.id.startswith(IN_PROCESS):
            return True
        if self.api_base is None:
            return False
        if "remote" in self.model_fields_set:
            return True
        if not is_private(urlsplit(self.api_base).hostname or ""):
            return False
        if self.usd_per_million_output is not None:
            return self.usd_per_million_output == 0
        return not self.id.startswith(("anthropic/", "gemini/", "openrouter/"))

    @property
    def is_surely_local(self) -> bool:
        """Another machine of the network may be a proxy to the cloud, unless its table says not."""
        if not self.may_be_local:
            return False
        if self.api_base is None or self.on_own_server or "remote" in self.model_fields_set:
            return True
        is_loopback = urlsplit(self.api_base).hostname in ("127.0.0.1", "localhost", "::1")
        return is_loopback or self.usd_per_million_output == 0

    @property
    def server(self) -> str | None:
        """None for a provider's own service."""
        return self.ollama_base or self.folder_url or self.api_base

    @property
    def served_name(self) -> str:
        """The model's name on its server."""
        name = self.id.partition("/")[2]
        return ollama_name(name) if self.ollama_base else name

    @property
    def served_as(self) -> tuple[str | None, str]:
        """The same for two entries that name one model on one server."""
        return self.server, self.served_name

    @property
    def swappable(self) -> bool:
        """Whether Shunter loads and unloads it."""
        return self.on_own_server and self.gpu not in (None, CPU)

    @property
    def on_own_server(self) -> bool:
        """Whether it is on a server whose models Shunter can load and unload."""
        return bool(self.ollama_base or self.backend or self.command)

    @property
    def task_context(self) -> int | None:
        """The context that tasks plan for. Their calls ask Ollama for as much as they need."""
        chosen_by_call = self.ollama_base and not self.in_ollamas_cloud
        return self.context or (TASK_CONTEXT if chosen_by_call else None)

    @property
    def is_claude(self) -> bool:
        return self.id.startswith("anthropic/") or "claude" in self.id.lower()

    @property
    def is_mistral(self) -> bool:
        """Its API refuses `stream_options`, and tells a stream's usage unasked."""
        return self.id.startswith("mistral/") or ".mistral.ai/" in f"{self.api_base}/"

    @property
    def takes_cache_marks(self) -> bool:
        """Claude caches only what is marked, whoever serves it. Other models need no marks."""
        return self.is_claude and not self.id.startswith((OLLAMA, "openai/"))

    def marks_cache(self, chat: Chat) -> bool:
        return chat.grows and self.cache_points and self.takes_cache_marks

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.ollama_base and (loading := sorted(LOAD_OPTIONS & set(self.options))):
            raise ValueError(
                f"options.{loading[0]} would make Ollama load the model again. Set it in the "
                "model's Modelfile; for num_ctx, set context"
            )
        if self.models_dir and not (self.backend == "llama.cpp" and self.swappable):
            raise ValueError("its models_dir and its gpu must be those of a [servers.NAME]")
        has_address = self.api_base or self.models_dir
        if self.backend and not (has_address and self.id.startswith("openai/")):
            raise ValueError('with a backend, set api_base, and write the id as "openai/NAME"')
        if self.command:
            if "{port}" not in self.command or not shlex.split(self.command):
                raise ValueError("command must have {port}, for the port that it is to listen on")
            if self.gpu in (None, CPU) or self.api_base or self.backend:
                raise ValueError("with a command, set a gpu, and neither api_base nor backend")
            if not self.id.startswith("openai/"):
                raise ValueError('with a command, leave the id out, or write "openai/NAME"')
        if self.slots_dir and not (
            self.swappable and (self.command or self.backend == "llama.cpp")
        ):
            raise ValueError(_NO_SLOTS_TO_SAVE)
        if (self.preload or self.pinned) and not self.swappable:
            raise ValueError(
                "preload and pinned are for a model that the queue loads. Set its gpu, and put it "
                "on a [servers.NAME] or give it a command"
            )
        if self.ollama_base and self.protocols is not None:
            raise ValueError("Ollama is always called in its own protocol, so remove protocols")
        if self.in_ollamas_cloud and self.gpu:
            raise ValueError("this model runs in Ollama's cloud, so remove its gpu")
        if (self.usd_per_million_input is None) != (self.usd_per_million_output is None):
            raise ValueError("set both usd_per_million_input and usd_per_million_output, or none")
        return self


def tables_on(servers: Mapping[str, ServerConfig], name: str, own: Json) -> dict[str, Json]:
    """A model's table on the first server, and one named `NAME@SERVER` on each stand-in."""
    (_, first), *rest = servers.items()
    table = first.table_for(name, own)
    pooled = table.get("gpu") and not {"gpu", "also"} & set(own)
    stand_ins = {
        f"{name}@{key}": server.table_for(name, own)
        for key, server in rest
        if pooled and server.gpu and server.kind == first.kind
    }
    return {name: table | {"also": tuple(stand_ins)} if stand_ins else table, **stand_ins}


class Tiers(Section):
    local_fast: str | None = None
    local_standard: str | None = None
    local_large: str | None = None
    cloud_reasoning: str | None = None
    cloud_coding: str | None = None
    cloud_premium: str | None = None


TIERS = tuple(Tiers.model_fields)


def ollama_name(name: str) -> str:
    """The name as Ollama lists it: with a tag. Ollama ignores case."""
    return (name if ":" in name.rpartition("/")[2] else f"{name}:latest").lower()
