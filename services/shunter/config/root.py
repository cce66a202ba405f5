"""Every key of the config file."""

import os
from decimal import Decimal
from typing import Annotated, Any, Literal, Self, TypeAlias
from urllib.parse import urlsplit

from pydantic import (
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from shunter.base.errors import suggest
from shunter_schemas import Id, Json, TaskSettings
from shunter_schemas.limits import MAX_UNFINISHED_TASKS
from shunter_schemas.settings import Duration

from .coding import CodingConfig
from .knowledge import KnowledgeConfig
from .listeners import ListenerConfig, Origin, Port
from .models import CPU, TIERS, GpuConfig, ModelConfig, ServerConfig, Tiers, tables_on
from .notify import Notify, Recipient
from .observability import Observability
from .programs import ProgramConfig
from .projects import ProjectConfig
from .section import DEFAULT_CLIENT as DEFAULT_CLIENT
from .section import Dollars, FolderPath, HttpUrl, Section
from .servers import Servers
from .tools import HttpTool, McpServer, Source
from .tuning import Tuning
from .webhooks import Receiver, Trigger, Webhook

Preference: TypeAlias = Literal["economy", "balanced", "quality"]


CloudPolicy: TypeAlias = Literal["ask", "allow", "never"]


class Settings(Section, TaskSettings):
    model_config = Section.model_config

    model_preference: Preference = "balanced"
    coding_preference: Preference | None = None
    cloud: CloudPolicy = "ask"
    escalate_after_failures: PositiveInt = 2
    max_local_context: PositiveInt = 32768
    monthly_budget_usd: Dollars = Decimal(50)
    approval_threshold_usd: Dollars = Decimal(1)
    auto_reject_threshold_usd: Dollars = Decimal(5)
    max_coding_jobs: PositiveInt = 3
    log_call_text: bool = True

    @property
    def for_coding(self) -> Preference:
        return self.coding_preference or self.model_preference

    def for_task(self) -> TaskSettings:
        return TaskSettings(**self.model_dump(include=set(TaskSettings.model_fields)))


class ArchiveRetention(Section):
    """None is for ever. One duration in place of the table holds for both."""

    tasks: Duration | None = None
    calls: Duration | None = None
    """Those from the model endpoints."""
    call_text: Duration | None = None
    """After this, only their figures are kept."""

    @model_validator(mode="before")
    @classmethod
    def _for_both(cls, given: Any) -> Any:
        return {"tasks": given, "calls": given} if isinstance(given, str) else given


class Config(Servers, Observability):
    admin_token: Annotated[str, Field(pattern=r"^[!-~]+$")] | None = None
    host: str = "127.0.0.1"
    port: Port | None = None
    private_hosts: tuple[str, ...] = ()
    cors_origins: tuple[Origin, ...] = ()
    listeners: dict[Id, ListenerConfig] = {}
    system_budget_usd: Dollars | None = None
    gateway_url: HttpUrl | None = None
    public_url: HttpUrl | None = None
    prompts_dir: FolderPath | None = None
    actions_dir: FolderPath | None = None
    repositories_dir: FolderPath | None = None

    log_max_gb: PositiveFloat = 8
    log_retention: Duration = "30d"
    archive_retention: ArchiveRetention = ArchiveRetention()
    max_unfinished_tasks: PositiveInt = MAX_UNFINISHED_TASKS
    concurrency: PositiveInt = 64
    takeover_seconds: Annotated[float, Field(ge=0.5)] = 10
    stop_seconds: NonNegativeFloat = 3
    stop_write_seconds: NonNegativeFloat = 120

    servers: dict[Id, ServerConfig] = {}
    models: dict[str, ModelConfig] = {}
    programs: dict[Id, ProgramConfig] = {}
    gpus: dict[Id, GpuConfig] = {}
    tiers: Tiers = Tiers()
    projects: dict[Id, ProjectConfig] = {}
    knowledge: dict[Id, KnowledgeConfig] = {}
    embedding_model: Annotated[str, Field(min_length=1)] | None = None
    rerank_model: Annotated[str, Field(min_length=1)] | None = None
    settings: Settings = Settings()
    mcp: dict[Id, McpServer] = {}
    http_tools: dict[Id, HttpTool] = {}
    webhook: Webhook | None = None
    notify: Notify | None = None
    triggers: dict[Id, Trigger] = {}
    coding: CodingConfig = CodingConfig()
    tuning: Tuning = Tuning()

    @model_validator(mode="before")
    @classmethod
    def _complete_models(cls, values: Any) -> Any:
        try:
            values = _with_gpu_for_programs(_with_gpu_for_folders(values))
            servers = {
                k: ServerConfig.model_validate(v) for k, v in values.get("servers", {}).items()
            }
            tables = _tables(values) if servers else values["models"]
            completed = [_completed(name, own, servers) for name, own in tables.items()]
            return {**values, "models": dict(each for some in completed for each in some.items())}
        except (KeyError, AttributeError, TypeError, ValueError):
            return values  # Each field reports its own fault.

    @model_validator(mode="after")
    def _check_servers(self) -> Self:
        for name, server in self.servers.items():
            if server.gpu not in (None, *self.gpus):
                fix = suggest(str(server.gpu), self.gpus) if self.gpus else "Add [gpus.NAME]."
                raise ValueError(f'servers.{name}.gpu: there is no GPU "{server.gpu}". {fix}')
            if server.slots and not server.gpu:
                raise ValueError(f"servers.{name}.slots: they are for a queue. Set its gpu.")
            if server.models_dir and len(self.gpus) > 1 and not self.gpus[str(server.gpu)].cards:
                problem = f'say in cards which one it is, as server "{name}" must be started on it.'
                raise ValueError(f"gpus.{server.gpu}: {problem}")
        return self

    @model_validator(mode="after")
    def _check_ports(self) -> Self:
        taken = {self.port: "the gateway"}
        servers = {_port_here(each.url) for each in self.servers.values() if not each.models_dir}
        programs = {_port_here(each.url): name for name, each in self.programs.items() if each.url}
        for kind, tables in (("listener", self.listeners), ("program", self.programs)):
            for name, table in tables.items():
                key, own = f"{kind}s.{name}.port", f'{kind} "{name}"'
                if (other := taken.setdefault(table.port, own)) != own:
                    raise ValueError(f"{key}: {other} has this port. Choose another.")
                if table.port in servers:
                    fix = "Move Ollama to another one with OLLAMA_HOST, and set its url."
                    raise ValueError(f"{key}: a server has this port. {fix}")
                if table.port in programs:
                    fix = "Start the program on another one, and set its url."
                    raise ValueError(f'{key}: "{programs[table.port]}" itself has this port. {fix}')
        return self

    @model_validator(mode="after")
    def _check_programs(self) -> Self:
        for name, program in self.programs.items():
            if program.gpu not in self.gpus:
                fix = suggest(program.gpu, self.gpus) if self.gpus else "Add [gpus.NAME]."
                raise ValueError(f'programs.{name}.gpu: there is no GPU "{program.gpu}". {fix}')
            if name in (*self.models, *self.listeners, *TIERS, "auto", "admin"):
                raise ValueError(f"programs.{name}: a model or a caller has this name. Rename it.")
        return self

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        for tier, name in self.tiers:
            if name is not None and name not in self.models:
                raise ValueError(
                    f'tiers.{tier}: there is no model "{name}". {suggest(name, self.models)}'
                )
            if name and (problem := self.problem_with_tier(tier, name)):
                raise ValueError(f"tiers.{tier}: {problem}")
        for name, model in self.models.items():
            for other in (name, *model.also) if model.also else ():
                if other not in self.models or self.models[other].gpu not in self.gpus:
                    raise ValueError(f'models.{name}.also: "{other}" is no model with a gpu.')
            if model.gpu not in (None, CPU, *self.gpus):
                raise ValueError(
                    f'models.{name}.gpu: there is no GPU "{model.gpu}". Add [gpus.{model.gpu}].'
                )
        for key in ("embedding_model", "rerank_model"):
            if (name := getattr(self, key)) not in (None, *self.models) and not self.servers:
                raise ValueError(f'{key}: there is no model "{name}". {suggest(name, self.models)}')
        limited = {key: source.projects for key, source in self.tool_sources.items()}
        limited |= {f"knowledge.{name}": each.projects for name, each in self.knowledge.items()}
        for key, projects in limited.items():
            for name in projects or ():
                if name not in self.projects:
                    fix = suggest(name, self.projects)
                    raise ValueError(f'{key}.projects: there is no project "{name}". {fix}')
        return self

    @model_validator(mode="after")
    def _check_agents(self) -> Self:
        for name, agent in self.coding.agents.items():
            for key in ("model", "paid_model"):
                if problem := self.problem_with_model(name, getattr(agent, key)):
                    raise ValueError(f"coding.agents.{name}.{key}: {problem}")
        return self

    def saving_slots(self, gpu: str | None = None) -> list[ModelConfig | ServerConfig]:
        """The tables whose models save their slots, on this GPU or on any."""
        tables: list[ModelConfig | ServerConfig] = [*self.models.values(), *self.servers.values()]
        return [table for table in tables if table.saves_slots and gpu in (None, table.gpu)]

    def runs_locally(self, name: str) -> bool:
        """Whether the model is on the user's own machines."""
        model = self.models[name]
        if model.gpu or model.in_ollamas_cloud or model.remote:
            return bool(model.gpu)
        if tiers := [tier for tier, other in self.tiers if other == name]:
            return model.may_be_local and any(tier.startswith("local") for tier in tiers)
        return model.is_surely_local

    def problem_with_tier(self, tier: str, name: str) -> str | None:
        """Routing sends text to a local tier without asking."""
        model = self.models[name]
        if not tier.startswith("local") or self.runs_locally(name):
            return None
        if model.in_ollamas_cloud:
            return f'model "{name}" runs in Ollama\'s cloud. Give it a cloud tier.'
        if model.api_base and not (model.remote or model.is_surely_local):
            fix = "Give it a cloud tier; or, if the server is your own, set its remote = false."
            return f'by its address, its id or its price, model "{name}" may be in the cloud. {fix}'
        return f'model "{name}" runs in the cloud. Give it a cloud tier.'

    def problem_with_model(self, agent: str, model: str | None) -> str | None:
        """An agent that bills elsewhere has its provider's names for models."""
        known, config = [*self.models, *TIERS], self.coding.agents.get(agent)
        if config is None or config.bills_elsewhere or model in (None, *known):
            return None
        return f'there is no model "{model}". {suggest(str(model), known)}'

    @model_validator(mode="after")
    def _check_gpus(self) -> Self:
        if CPU in self.gpus:
            raise ValueError(f"gpus.{CPU}: this name pins a model to the CPU. Choose another.")
        for gpu, card in self.gpus.items():
            if card.vram_gb is None and card.cards is None and len(self.gpus) > 1:
                raise ValueError(f"gpus.{gpu}: set its vram_gb, or say in cards which one it is.")
            models = {name: model for name, model in self.models.items() if model.gpu == gpu}
            fixed = {name: model for name, model in models.items() if not model.swappable}
            others: list[ServerConfig | ProgramConfig] = [*self.servers.values()]
            others += self.programs.values()
            swaps = fixed != models or any(each.gpu == gpu for each in others)
            for name, model in fixed.items():
                if model.vram_gb is None and swaps:
                    raise ValueError(
                        f'models.{name}: it shares GPU "{gpu}" with models that come and go, so '
                        "they must know what it takes. Set its vram_gb."
                    )
            taken = sum({m.served_as: m.vram_gb or 0 for m in fixed.values()}.values())
            if card.vram_gb and taken > card.vram_gb:
                raise ValueError(
                    f"gpus.{gpu}: its fixed residents ({', '.join(fixed)}) need {taken:g} GB, but "
                    f"it has {card.vram_gb:g} GB. Move one, or correct a vram_gb."
                )
        return self

    @property
    def endpoint(self) -> str | None:
        """Where coding agents find the gateway."""
        if self.gateway_url:
            return self.gateway_url.rstrip("/")
        return self.url_at(self.port) if self.port else None

    def url_at(self, port: int) -> str:
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    @property
    def tool_sources(self) -> dict[str, Source]:
        """By their place in the file."""
        return {
            **{f"mcp.{name}": server for name, server in self.mcp.items()},
            **{f"http_tools.{name}": tool for name, tool in self.http_tools.items()},
        }

    def missing_tool_secrets(self) -> list[str]:
        """Matters only where tools run."""
        wanted = [
            *(
                (key, name)
                for key, each in self.tool_sources.items()
                for _, name in each.variables()
            ),
            *((f"mcp.{k}", s.oauth.client_secret_env) for k, s in self.mcp.items() if s.oauth),
            *((f"projects.{name}", each.credential_env) for name, each in self.projects.items()),
            *((f"knowledge.{name}", each.credential_env) for name, each in self.knowledge.items()),
        ]
        return [
            f"{key} takes a value from {variable}, which is not set. Set it, or change {key}."
            for key, variable in wanted
            if variable and not os.environ.get(variable)
        ]

    @property
    def receivers(self) -> dict[str | None, Receiver]:
        return self.webhook.receivers if self.webhook else {}

    @property
    def recipients(self) -> dict[str | None, Recipient]:
        return self.notify.recipients if self.notify else {}

    def missing_webhook_secrets(self) -> list[str]:
        """Matters only to the approval worker."""
        problems = (
            receiver.problem(f'The webhook of client "{client}"' if client else "The webhook")
            for client, receiver in self.receivers.items()
        )
        return [*filter(None, problems)]

    def missing_trigger_secrets(self) -> list[str]:
        """Matters only to the gateway."""
        problems = (each.problem(f'Trigger "{name}"') for name, each in self.triggers.items())
        return [*filter(None, problems)]

    def missing_keys(self) -> list[str]:
        """Matters only where models are called."""
        return [
            f'{kind.title()} "{name}" takes its key from {each.api_key_env}, which is not set. '
            f"Set it, or change {kind}s.{name}.api_key_env."
            for kind, tables in (("server", self.servers), ("model", self.models))
            for name, each in tables.items()
            if each.api_key_env and not each.api_key
        ]

    def missing_folders(self) -> list[str]:
        """Matters only where tools run."""
        return [
            f'{kind} "{name}" has no folder at {table.path}. Correct {key}.{name}.path.'
            for kind, key in (("Project", "projects"), ("Knowledge", "knowledge"))
            for name, table in getattr(self, key).items()
            if table.path and not table.path.is_dir()
        ]


def _port_here(url: str) -> int | None:
    parts = urlsplit(url)
    return parts.port if parts.hostname in ("127.0.0.1", "localhost") else None


def _with_gpu_for_programs(values: Json) -> Json:
    gpus, programs = values.get("gpus", {}), values.get("programs", {})
    if len(gpus) != 1 or not programs:
        return values
    only = {"gpu": next(iter(gpus))}
    return {**values, "programs": {name: only | table for name, table in programs.items()}}


def _with_gpu_for_folders(values: Json) -> Json:
    """A server that Shunter runs itself gets the only GPU, which needs no table."""
    gpus = values.get("gpus") or {"main": {}}
    lacking = {
        name: {**table, "gpu": next(iter(gpus))}
        for name, table in values.get("servers", {}).items()
        if isinstance(table, dict) and table.get("models_dir") and "gpu" not in table
    }
    if not lacking or len(gpus) > 1:
        return values
    return {**values, "gpus": gpus, "servers": values["servers"] | lacking}


def _tables(values: Json) -> Json:
    """The models' tables, with an empty one for each name that only a tier gives."""
    named = (name for name in dict(values.get("tiers", {})).values() if isinstance(name, str))
    tables: Json = values.get("models", {})
    return tables | {name: {} for name in named if name not in tables}


def _completed(name: str, own: Any, servers: dict[str, ServerConfig]) -> Json:
    """The table, on the server that its `api_base` names, or else on each that could have it."""
    if isinstance(own, dict) and own.get("command"):
        return {name: {"id": f"openai/{name}", **own}}
    fitting = {k: each for k, each in servers.items() if isinstance(own, dict) and each.serves(own)}
    return tables_on(fitting, name, own) if fitting else {name: own}
