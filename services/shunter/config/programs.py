"""The table of the config file for a program that is no model server, such as ComfyUI."""

import shlex
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import AfterValidator, Field, JsonValue, PositiveFloat, model_validator

from shunter_schemas import Id, Json, Priority

from .listeners import Port
from .models import KeepAlive, ModelConfig
from .section import DEFAULT_CLIENT, HttpUrl, Section

_SLOTS = 64
"""A program has a queue of its own, so it gets its requests as they come."""


def _as_route(value: str) -> str:
    method, _, path = value.partition(" ")
    if not (method.isupper() or method == "*") or not path.startswith("/"):
        raise ValueError('write a method and a path, such as "POST /generate"')
    return value


HttpRoute: TypeAlias = Annotated[str, AfterValidator(_as_route)]


class ProgramRequest(Section):
    """A request that Shunter sends to a program."""

    route: HttpRoute
    body: dict[str, JsonValue] | None = None


class BusyRequest(ProgramRequest):
    field: Annotated[str, Field(min_length=1)]
    """The path in the JSON reply, such as `state.jobs`, to what is true or above 0 during work."""


_PRESETS: dict[str, Json] = {
    "comfyui": {
        "needs_gpu": ("POST /prompt", "POST /api/prompt"),
        "busy": {"route": "GET /prompt", "field": "exec_info.queue_remaining"},
        "free": {"route": "POST /free", "body": {"unload_models": True, "free_memory": True}},
        "cancel": (
            {"route": "POST /queue", "body": {"clear": True}},
            {"route": "POST /interrupt", "body": {}},
        ),
    }
}


class ProgramConfig(Section):
    kind: Literal["comfyui"] | None = None
    url: Annotated[HttpUrl, AfterValidator(lambda url: url.rstrip("/"))] | None = None
    command: str | None = None
    port: Port
    host: str = "127.0.0.1"
    client: Id = DEFAULT_CLIENT
    priority: Priority = "foreground"
    gpu: Id
    vram_gb: PositiveFloat
    needs_gpu: tuple[HttpRoute, ...] = ("POST /*",)
    busy: BusyRequest | None = None
    free: ProgramRequest | None = None
    cancel: tuple[ProgramRequest, ...] = ()
    callers: tuple[str, ...] = ()
    """The keys and listeners with which its jobs call models."""
    keep_alive: KeepAlive | None = None
    preload: bool = False
    pinned: bool = False
    timeout: PositiveFloat | None = None

    @property
    def starts_empty(self) -> bool:
        """Whether it takes no memory before its first job, so that starting it needs no turn."""
        return self.kind == "comfyui"

    def is_work(self, method: str, path: str) -> bool:
        return any(fnmatchcase(f"{method} {path}", route) for route in self.needs_gpu)

    def as_model(self, name: str) -> "ProgramModel":
        shared = {"command", "gpu", "vram_gb", "keep_alive", "preload", "pinned", "timeout"}
        return ProgramModel(
            **self.model_dump(include=shared),
            id=f"openai/{name}",
            api_base=f"{self.url}/v1" if self.url else None,
            protocols=(),
            slots=_SLOTS,
            program=self,
        )

    @model_validator(mode="before")
    @classmethod
    def _with_preset(cls, values: Any) -> Any:
        if isinstance(values, dict) and isinstance(values.get("kind"), str):
            return _PRESETS.get(values["kind"], {}) | values
        return values

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.url is None) == (self.command is None):
            raise ValueError("set either its url, or the command that starts it")
        if self.command is not None and not (
            "{port}" in self.command and shlex.split(self.command)
        ):
            raise ValueError("command must have {port}, for the port that it is to listen on")
        if self.url and not self.free:
            raise ValueError(
                "Shunter can't get its memory back. Set kind, or free to the route that unloads "
                "its models, or a command in place of the url"
            )
        return self


class ProgramModel(ModelConfig):
    """A program in the form in which the llm worker queues, loads and logs a model."""

    program: ProgramConfig

    @property
    def on_own_server(self) -> bool:
        return True

    @property
    def root_url(self) -> str:
        return str(self.api_base).removesuffix("/v1")
