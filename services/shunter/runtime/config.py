"""Every key of the config file."""

import os
import re
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from shunter_schemas import Id, TaskSettings
from shunter_schemas.limits import MAX_UNFINISHED_TASKS

from .errors import suggest

DEFAULT_CLIENT = "default"

Dollars: TypeAlias = Annotated[Decimal, Field(ge=0)]
Preference: TypeAlias = Literal["economy", "balanced", "quality"]


def _url(*schemes: str) -> AfterValidator:
    def check(url: str) -> str:
        if not url.startswith(tuple(f"{scheme}://" for scheme in schemes)):
            raise ValueError(f"it must start with {' or '.join(f'{s}://' for s in schemes)}")
        return url

    return AfterValidator(check)


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class GpuConfig(Section):
    vram_gb: PositiveFloat


class ModelConfig(Section):
    id: Annotated[str, Field(min_length=1)]
    api_base: Annotated[str, _url("http", "https")] | None = None
    api_key_env: str | None = None
    context: PositiveInt | None = None
    keep_alive: str | int | None = None
    temperature: NonNegativeFloat = 0.6
    max_output_tokens: PositiveInt = 8192
    timeout: PositiveFloat = 300
    attempts: PositiveInt = 3
    native_tools: bool | None = None
    usd_per_million_input: Dollars | None = None
    usd_per_million_output: Dollars | None = None

    gpu: str | None = None
    vram_gb: PositiveFloat | None = None
    kv_cache_type: Literal["f16", "q8_0", "q4_0"] | None = None
    allow_spill: bool = False
    slots: PositiveInt | None = None
    requests_per_minute: PositiveInt | None = None

    @property
    def api_key(self) -> str | None:
        return os.environ.get(self.api_key_env, "").strip() if self.api_key_env else None

    @property
    def ollama_base(self) -> str | None:
        """The server's URL, if the model is Ollama's."""
        if not self.id.startswith("ollama_chat/"):
            return None
        return (self.api_base or "http://127.0.0.1:11434").rstrip("/")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.id.startswith("ollama/"):
            raise ValueError('its id must start with "ollama_chat/": "ollama/" has no chat format')
        if self.api_key_env and not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", self.api_key_env):
            raise ValueError("api_key_env is the name of an environment variable, not the key")
        if (self.usd_per_million_input is None) != (self.usd_per_million_output is None):
            raise ValueError("set both usd_per_million_input and usd_per_million_output, or none")
        return self


class Tiers(Section):
    local_fast: str | None = None
    local_standard: str | None = None
    local_large: str | None = None
    cloud_reasoning: str | None = None
    cloud_coding: str | None = None
    cloud_premium: str | None = None


class ProjectConfig(Section):
    path: Annotated[Path, AfterValidator(Path.expanduser)]
    clients: tuple[Id, ...] = (DEFAULT_CLIENT,)

    verify: str | None = None


class Settings(Section, TaskSettings):
    model_config = Section.model_config

    model_preference: Preference = "balanced"
    coding_preference: Preference | None = None
    escalate_after_failures: PositiveInt = 2
    max_local_context: PositiveInt = 32768
    monthly_budget_usd: Dollars = Decimal(50)
    approval_threshold_usd: Dollars = Decimal(1)
    auto_reject_threshold_usd: Dollars = Decimal(5)
    require_approval: tuple[str, ...] | None = None
    background_approval_timeout: str = "24h"
    review_complex_goals: bool = True
    history_messages: PositiveInt = 20
    max_coding_jobs: PositiveInt = 3

    def for_task(self) -> TaskSettings:
        return TaskSettings(**self.model_dump(include=set(TaskSettings.model_fields)))


class Config(Section):
    nats_url: Annotated[str, _url("nats", "tls")] | None = None
    postgres_url: Annotated[str, _url("postgresql", "postgres")] | None = None
    redis_url: Annotated[str, _url("redis", "rediss")] | None = None
    admin_token: Annotated[str, Field(pattern=r"^[!-~]+$")] | None = None
    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=1, le=65535)] | None = None
    prompts_dir: Annotated[Path, AfterValidator(Path.expanduser)] | None = None
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    nats_replicas: Annotated[int, Field(ge=1, le=5)] = 1
    log_max_gb: PositiveFloat = 8
    max_unfinished_tasks: PositiveInt = MAX_UNFINISHED_TASKS
    concurrency: PositiveInt = 64
    takeover_seconds: Annotated[float, Field(ge=0.5)] = 10
    stop_seconds: NonNegativeFloat = 3

    models: dict[str, ModelConfig] = {}
    tiers: Tiers = Tiers()
    projects: dict[Id, ProjectConfig] = {}
    settings: Settings = Settings()

    gpus: dict[Id, GpuConfig] = {}
    mcp: dict[Id, dict[str, Any]] = {}
    coding: dict[str, Any] = {}

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        for tier, name in self.tiers:
            if name is not None and name not in self.models:
                raise ValueError(
                    f'tiers.{tier}: there is no model "{name}". {suggest(name, self.models)}'
                )
        for name, model in self.models.items():
            if model.gpu is not None and model.gpu not in self.gpus:
                raise ValueError(
                    f'models.{name}.gpu: there is no GPU "{model.gpu}". Add [gpus.{model.gpu}].'
                )
        return self

    def missing_keys(self) -> list[str]:
        """Matters only where models are called."""
        return [
            f'Model "{name}" takes its key from {model.api_key_env}, which is not set. '
            f"Set it, or change models.{name}.api_key_env."
            for name, model in self.models.items()
            if model.api_key_env and not model.api_key
        ]

    def missing_folders(self) -> list[str]:
        """Matters only where tools run."""
        return [
            f'Project "{name}" has no folder at {project.path}. Correct projects.{name}.path.'
            for name, project in self.projects.items()
            if not project.path.is_dir()
        ]

    def idle_keys(self) -> list[str]:
        """The keys that are set, and valid, but that nothing in this release acts on."""
        in_model = {"gpu", "vram_gb", "kv_cache_type", "allow_spill", "slots"}
        in_model |= {"requests_per_minute"}
        return sorted(
            [
                *(self.model_fields_set & {"gpus", "mcp", "coding"}),
                *(
                    f"settings.{key}"
                    for key in self.settings.model_fields_set - set(TaskSettings.model_fields)
                ),
                *(
                    f"models.{name}.{key}"
                    for name, model in self.models.items()
                    for key in model.model_fields_set & in_model
                ),
                *(f"projects.{name}.verify" for name, p in self.projects.items() if p.verify),
            ]
        )
