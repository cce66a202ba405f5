"""Checks a set-up without changing it, and says how to fix what is wrong."""

import asyncio
import shutil
from collections.abc import AsyncIterator, Awaitable, Iterator
from contextlib import aclosing, contextmanager
from datetime import UTC, datetime
from typing import Any, Literal

import asyncpg
import httpx2
import nats
from pydantic import BaseModel
from redis.asyncio import Redis

from shunter.base.errors import SetupError
from shunter.base.paths import config_file
from shunter.bus import connection, credentials, streams
from shunter.bus.queries import ask
from shunter.config.loading import ConfigFile, load_config
from shunter.config.models import IN_PROCESS, ModelConfig, ServerConfig
from shunter.config.programs import ProgramModel
from shunter.config.root import DEFAULT_CLIENT, Config
from shunter.config.secrets import hide_passwords
from shunter.llm.faults import Fault
from shunter.llm.gguf.files import models_in
from shunter.llm.gguf.launch import find_llama_server
from shunter.llm.gpu.backends.command import argv_of
from shunter.llm.gpu.backends.program import Program
from shunter.llm.gpu.placement import devices
from shunter.prompting.action_files import load_actions
from shunter.prompting.prompt_files import load_prompts
from shunter.repository.mirror import Mirror
from shunter_schemas import ListGpus

from . import WORKERS, programs, starter
from .folder import Folder, Running

_TIMEOUT = 5
_LITTLE_DISK_GB = 2

Result = Literal["ok", "note", "problem"]


class Check(BaseModel):
    name: str
    result: Result
    detail: str


async def checks() -> AsyncIterator[Check]:
    folder = Folder()
    running = folder.running()
    try:
        config = load_config(running.defaults if running else None)
    except SetupError as error:
        yield Check(name="config", result="problem", detail=str(error))
        return
    file = config_file()
    yield _ok("config", str(file) if file.exists() else f"Defaults; there is no {file}.")
    if running and running.config.file.values != ConfigFile.read().values:
        detail = f"{file} differs from the config that runs. `shunter reload` applies it."
        yield Check(name="config", result="problem", detail=detail)
    yield await _try("prompts", _prompts(config))
    yield await _try("actions", _actions(config))
    for problem in config.missing_folders():
        yield Check(name="projects", result="problem", detail=problem)
    for problem in config.missing_keys():
        yield Check(name="models", result="problem", detail=problem)
    for problem in (*config.missing_webhook_secrets(), *config.missing_trigger_secrets()):
        yield Check(name="webhook", result="problem", detail=problem)
    if config.tool_sources:
        yield await _tools(config)
    for name, project in config.projects.items():
        if not project.follows_checkout:
            yield await _try(f"project {name}", Mirror(config, name).origin.check())
        if (missing := project.missing_folder) and config.coding.runner != "kubernetes":
            detail = f"There is no folder {missing}. Correct projects.{name}."
            yield Check(name=f"project {name}", result="problem", detail=detail)
    for check in await _agents(config):
        yield check
    yield _git()
    yield _disk(folder)
    yield await _try("nats", _nats(config))
    yield await _try("postgres", _postgres(config.postgres_url))
    yield await _try("redis", _redis(config.redis_url))
    for name, model in config.models.items():
        yield await _try(f"model {name}", _model(model))
        if retirement := _retirement(name, model):
            yield retirement
    for name, program in config.programs.items():
        yield await _try(f"program {name}", _program(program.as_model(name)))
    for device in (each for each in devices(config) if each.name in config.gpus):
        if device.not_here:
            result: Result = "note" if config.gpus[device.name].host else "problem"
            yield Check(name=f"gpu {device.name}", result=result, detail=device.not_here)
    for name, server in config.servers.items():
        yield await _try(f"server {name}", _server(server))
    if not (config.models or config.servers):
        have = starter.installed()
        last = f"the starter, {have.repository}" if have else "a starter that it will download"
        detail = f"None is configured. Shunter will use a running Ollama, or else {last}."
        yield Check(name="model", result="note", detail=detail)
    if running and config.saving_slots():
        yield await _try("queues", _queues(config))
    async for check in _workers(folder, running):
        yield check


def _ok(name: str, detail: str) -> Check:
    return Check(name=name, result="ok", detail=detail)


async def _try(name: str, probe: Awaitable[str]) -> Check:
    try:
        async with asyncio.timeout(_TIMEOUT):
            return _ok(name, hide_passwords(await probe))
    except Exception as error:
        cause = str(error) or f"No answer in {_TIMEOUT} s."
        return Check(name=name, result="problem", detail=hide_passwords(cause))


async def _prompts(config: Config) -> str:
    load_prompts(config.prompts_dir)
    return f"With overrides from {config.prompts_dir}." if config.prompts_dir else "As shipped."


async def _actions(config: Config) -> str:
    return ", ".join(load_actions(config)) or "There are none."


async def _tools(config: Config) -> Check:
    from .tool_listing import list_configured_tools

    # A server that is for some projects alone is reached through one of those.
    projects = {
        source.projects[0] if source.projects else None for source in config.tool_sources.values()
    }
    try:
        surveys = [await list_configured_tools(config, project) for project in projects]
    except SetupError as error:
        return Check(name="tools", result="problem", detail=str(error))
    if problems := dict.fromkeys(problem for _, some in surveys for problem in some):
        return Check(name="tools", result="problem", detail=" ".join(problems))
    return _ok("tools", "Every server answers. `shunter tool list` shows the tools.")


async def _agents(config: Config) -> list[Check]:
    from .agents import check_runner, readiness

    runner = await _try("runner", check_runner(config))
    if runner.result == "problem" and not config.coding.agents:
        # Without agents, only commands and checks need it, and a system may have no project.
        is_needed = any(project.verify for project in config.projects.values())
        runner = runner.model_copy(update={"result": "problem" if is_needed else "note"})
    found = [runner]
    for agent in readiness(config):
        result: Result = "note" if not agent.enabled else "ok" if agent.ready else "problem"
        detail = f"Ready: {agent.detail}" if agent.ready else agent.detail
        detail = detail if agent.enabled else "Disabled."
        found.append(Check(name=f"agent {agent.name}", result=result, detail=detail))
    return found


def _git() -> Check:
    if found := shutil.which("git"):
        return _ok("git", found)
    return Check(name="git", result="note", detail="Not on PATH, so goals get no git tools.")


def _disk(folder: Folder) -> Check:
    nearest = next(path for path in (folder.path, *folder.path.parents) if path.exists())
    free = shutil.disk_usage(nearest).free / streams.GB
    detail = f"{free:.0f} GB free for {folder.path}."
    return Check(name="disk", result="ok" if free > _LITTLE_DISK_GB else "note", detail=detail)


async def _queues(config: Config) -> str:
    """Only the running queues can tell whether saving a model's slots helps."""
    async with await nats.connect(**connection.options(config, "doctor")) as nc:
        gpus = await ask(nc, ListGpus(client=DEFAULT_CLIENT))
    if problems := [problem for gpu in gpus.items for problem in gpu.problems]:
        raise SetupError(" ".join(problems))
    return "No model has failed to keep its caches."


async def _nats(config: Config) -> str:
    if (url := config.nats_url) is None:
        return f"A private server will be started, from {programs.nats_server()}."
    failures: list[Exception] = []

    async def remember(error: Exception) -> None:
        failures.append(error)

    briefly = {"error_cb": remember, "max_reconnect_attempts": 2, "reconnect_time_wait": 0}
    options: dict[str, Any] = connection.options(config, "doctor") | briefly
    try:
        nc = await nats.connect(**options)
    except Exception as error:
        refusal = next(filter(None, map(credentials.nats_refusal, failures)), None)
        cause = f"Can't connect to {url}: {(failures or [error])[-1]}"
        if "tls" in options and isinstance(
            failures and failures[-1], ConnectionResetError | BrokenPipeError
        ):
            # The server's refusal of a certificate races with its closing of the connection.
            cause += ". Check nats_cert and nats_key."
        raise SetupError(refusal or cause) from None
    try:
        streams.check_version(nc)
        await nc.jetstream().account_info()
    except nats.errors.Error:
        raise SetupError(f"{url} has no JetStream. Enable it for this account.") from None
    finally:
        await connection.close(nc)
    return f"{url} answers."


async def _postgres(url: str | None) -> str:
    if url is None:
        return "A private server will be started."
    with _entering("PostgreSQL", "postgres_url"):
        await (await asyncpg.connect(url)).close()
    return f"{url} answers."


async def _redis(url: str | None) -> str:
    if url is None:
        return "A private server will be started."
    with _entering("Redis", "redis_url"):
        async with Redis.from_url(url) as redis:
            await redis.ping()
    return f"{url} answers."


@contextmanager
def _entering(server: str, key: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise SetupError(credentials.refusal(server, key, error) or str(error)) from None


async def _model(model: ModelConfig) -> str:
    name = model.id.partition("/")[2]
    base = model.ollama_base or model.api_base
    if model.command:
        if not (found := shutil.which(program := argv_of(model)[0])):
            raise SetupError(f"There is no program {program} on this machine.")
        return f"The queue starts {found} when it is needed."
    if model.models_dir:
        if name not in models_in(model.models_dir):
            raise SetupError(f'{model.models_dir} has no model "{name}". See `shunter model list`.')
        return f"It is in {model.models_dir}."
    if base is None:
        return f"{model.id} (not called, as that may cost money)."
    async with httpx2.AsyncClient() as http:
        try:
            if not model.ollama_base:
                await http.get(base)
            elif (await http.post(f"{base}/api/show", json={"model": name})).status_code == 404:
                raise SetupError(f"{base} has no model {name}. Run `ollama pull {name}`.")
        except httpx2.TransportError as error:
            raise SetupError(f"Can't reach {base}: {error}. Is the server running?") from None
    return f"{base} answers."


async def _program(model: ProgramModel) -> str:
    if model.command:
        return await _model(model)
    async with aclosing(Program(model)) as program:
        try:
            await (program.is_busy() if model.program.busy else _model(model))
        except Fault as fault:
            raise SetupError(fault.failure.message) from None
    return f"{model.root_url} answers."


async def _server(server: ServerConfig) -> str:
    if folder := server.models_dir:
        if not (models := models_in(folder)):
            raise SetupError(f"{folder} has no GGUF file. Get one with `shunter model add`.")
        program = find_llama_server() or "a llama-server that it will install"
        return f"Shunter runs {program} on {folder}. Its models: {len(models)}."
    path, key = ("api/tags", "models") if server.kind == "ollama" else ("models", "data")
    headers = {"Authorization": f"Bearer {server.api_key}"} if server.api_key else {}
    async with httpx2.AsyncClient(headers=headers) as http:
        try:
            listed = (await http.get(f"{server.api_base}/{path}")).raise_for_status().json()
        except httpx2.TransportError as error:
            raise SetupError(f"Can't reach {server.url}: {error}. Is it running?") from None
    return f"{server.url} answers. Its models: {len(listed[key])}."


def _retirement(name: str, model: ModelConfig) -> Check | None:
    if model.server or model.id.startswith(IN_PROCESS):
        return None
    from shunter.llm.providers.lite_llm import retirement_of  # The import takes seconds.

    if (day := retirement_of(model.id)) is None:
        return None
    tense = "ended" if day <= datetime.now(UTC).date() else "will end"
    detail = f"The provider {tense} {model.id} on {day}. Choose another in models.{name}.id."
    return Check(name=f"model {name}", result="note", detail=detail)


async def _workers(folder: Folder, running: Running | None) -> AsyncIterator[Check]:
    if running is None:
        yield Check(name="system", result="note", detail="Not running. `shunter up` starts it.")
        return
    for name in WORKERS:
        if url := running.health.get(name):
            yield await _try(name, _ready(url, f"See {folder.logs / name}.log."))
        else:
            yield Check(name=name, result="note", detail="Left out of `shunter up`.")


async def _ready(url: str, fix: str) -> str:
    async with httpx2.AsyncClient(trust_env=False) as http:
        try:
            response = await http.get(f"{url}/readyz")
        except httpx2.HTTPError:
            raise SetupError(f"Not ready. {fix}") from None
    if not response.is_success:
        raise SetupError(f"Not ready. {response.text.strip()} {fix}")
    return "Ready."
