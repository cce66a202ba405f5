"""A whole system on this machine: its servers, a model, every worker and the gateway."""

import os
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial

from shunter.base.errors import SetupError
from shunter.base.locks import locked
from shunter.base.paths import config_file
from shunter.config.loading import ConfigFile, load_config
from shunter.config.root import Config
from shunter.config.servers import Servers
from shunter.prompting.action_files import load_actions
from shunter.prompting.prompt_files import load_prompts
from shunter_schemas import Json

from . import WORKERS, forking
from .folder import Folder, Generation, Process, Running, Status, is_free
from .programs import provide_llama_server
from .servers import SERVERS
from .supervisor import Child, Program, Supervisor, answers

_START_SECONDS = 180
_AILOG_SECONDS = 20
_FIXED = (*Servers.model_fields, "host", "port", "admin_token")
"""The keys that a reload can't change."""


class AlreadyRunning(SetupError):
    pass


@dataclass(frozen=True)
class Terminal:
    """Local mode's messages and questions to its user."""

    say: Callable[[str], None]
    confirm: Callable[[str], bool] | None = None
    """None if nobody is there to ask."""


@contextmanager
def system(
    folder: Folder,
    terminal: Terminal,
    *,
    port: int | None = None,
    without: Collection[str] = (),
    read_only: bool = False,
    since: datetime | None = None,
    lasting: bool = False,
    forks: bool = False,
) -> Iterator["System"]:
    """Start everything, keep it alive during the block, and stop it afterwards.

    One that is `lasting` opens the listeners and the programs' ports, and runs batches. Its
    process takes SIGHUP for a reload.
    With `forks`, the workers begin as forks of this process, which only a command of ours allows.
    """
    config = load_config(None, file := ConfigFile.read())
    folder.create()
    with ExitStack() as stack:
        if not stack.enter_context(locked(folder.path / "owner.lock", wait=False)):
            raise AlreadyRunning(
                f"A system is already running in {folder.path}. See `shunter status`, or set "
                "SHUNTER_DATA_DIR for a second one."
            )
        _check(config)
        if (wanted := port or config.port) and not is_free(config.host, wanted):
            raise SetupError(f"Port {wanted} is taken. Choose another with --port.")
        if lasting:
            _check_ports(config)
        folder.publish(None)
        stack.enter_context(locked(folder.path / "running.lock"))
        supervisor = stack.enter_context(Supervisor(folder.logs, terminal.say))
        stack.callback(folder.publish, None)

        if (
            (config.coding.agents or config.projects)
            and config.coding.runner == "bubblewrap"
            and not read_only
        ):
            from .agents import provide_sandbox

            provide_sandbox(terminal.say)
        if not read_only:
            provide_llama_server(config, terminal.say)
        defaults, submit_url, programs = _private_servers(folder, config, terminal)
        # Workers may be started by hand, so the model is chosen even without the llm worker.
        if not (config.models or config.servers or read_only):
            defaults |= _choose_model(folder, terminal, programs, config)
        servers = supervisor.start(programs)
        if forks := forks and forking.is_safe():
            forking.preload(name for name in WORKERS if name not in without)
        _wait_for(servers, terminal)

        config = load_config(defaults, file)
        defaults["admin_token"] = config.admin_token or folder.secret("admin-token")
        chosen = {"gateway": port or config.port}
        ports = {n: chosen.get(n) or folder.port(n) for n in WORKERS if n not in without}
        health = {name: config.url_at(number) for name, number in ports.items()}
        urls = config.model_dump(include=set(SERVERS))
        status = Status(url=health.get("gateway"), submit_url=submit_url, **urls)
        if status.url:
            defaults["gateway_url"] = status.url
        first = Generation(number=1, file=file, defaults=defaults | urls)
        running = Running(
            status=status, config=first, health=health, read_only=read_only, since=since
        )
        running.supervisor = os.getpid() if lasting else None
        local = System(folder, terminal, supervisor, running, ports)
        local.start(config, forks=forks)
        yield local


@dataclass
class System:
    """The workers of a system whose servers are up."""

    folder: Folder
    terminal: Terminal
    supervisor: Supervisor
    running: Running
    ports: dict[str, int]

    def start(self, config: Config, *, forks: bool) -> None:
        def forked(program: Program) -> Program:
            work = partial(forking.work, program.name, self.ports[program.name], generation)
            return replace(program, in_fork=work) if forks else program

        generation = self.running.config.number
        self._publish()
        # The gateway loads beside the others, and listens once they are ready.
        with self.folder.starting():
            stages = self._programs(config, self.ports, generation)
            workers, gateway = (self.supervisor.start([*map(forked, stage)]) for stage in stages)
            _wait_for(workers, self.terminal)
        _wait_for(gateway, self.terminal)
        self.running.ready = True
        self._publish()
        self.supervisor.keep_alive(on_restart=self._publish)

    def reload(self) -> None:
        """New workers start beside the old ones, which retire only once all of those are ready."""
        running = self.running
        try:
            running.next_config, config = self._next_config()
            self._publish()
            ports = {name: self.folder.port(None) for name in self.ports}
            stages = self._programs(config, ports, running.next_config.number)
            self.supervisor.replace(stages, partial(_wait_for, terminal=self.terminal))
        except SetupError as error:
            running.reload_error = str(error)
            self.terminal.say(f"The config is not reloaded. {error}")
        else:
            running.config, running.reload_error = running.next_config, None
            running.health |= {n: config.url_at(p) for n, p in ports.items() if n != "gateway"}
            self.terminal.say("The config is reloaded.")
        running.next_config, running.reloads = None, running.reloads + 1
        self._publish()

    def _next_config(self) -> tuple[Generation, Config]:
        current, file = self.running.config, ConfigFile.read()
        old, own = current.load(), load_config(None, file)
        # The models that local mode has chosen were for a config without any.
        chosen = ("models", "servers", "gpus") if own.models or own.servers else ()
        defaults = {key: value for key, value in current.defaults.items() if key not in chosen}
        was = load_config(None, current.file)
        if fixed := [key for key in _FIXED if getattr(own, key) != getattr(was, key)]:
            raise SetupError(f"{fixed[0]} can't change in a running system. Restart `shunter up`.")
        generation = Generation(number=current.number + 1, file=file, defaults=defaults)
        _check(config := generation.load())
        own_ports = [each.port for each in old.listeners.values()]
        _check_ports(config, own_ports + [each.port for each in old.programs.values()])
        if (config.coding.agents or config.projects) and config.coding.runner == "bubblewrap":
            from .agents import provide_sandbox

            provide_sandbox(self.terminal.say)
        provide_llama_server(config, self.terminal.say)
        return generation, config

    def _programs(
        self, config: Config, ports: dict[str, int], generation: int
    ) -> list[list[Program]]:
        def program(name: str) -> Program:
            # The gateway keeps its port, so its successor says on another one when it is ready.
            follows = name == "gateway" and generation > 1
            own = worker_program(
                name, self.ports[name] if follows else ports[name], config, self.folder
            )
            argv = [*own.argv, "--generation", str(generation)]
            if not follows:
                return replace(own, argv=argv)
            ready = partial(answers, f"http://127.0.0.1:{ports[name]}/readyz")
            return replace(own, argv=[*argv, "--health-port", str(ports[name])], is_ready=ready)

        return [[program(n) for n in stage if n in ports] for stage in (WORKERS[:-1], WORKERS[-1:])]

    def _publish(self) -> None:
        children = self.supervisor.children
        processes = [Process(name=c.program.name, pid=c.process.pid) for c in children]
        self.running.status.processes = processes
        self.folder.publish(self.running)


def _check(config: Config) -> None:
    """Find the user's mistakes before anything is started."""
    load_prompts(config.prompts_dir)
    load_actions(config)
    secrets = [*config.missing_tool_secrets(), *config.missing_webhook_secrets()]
    secrets += config.missing_trigger_secrets()
    if problems := [*config.missing_folders(), *config.missing_keys(), *secrets]:
        raise SetupError("\n".join(problems))
    if any(gpu.vram_gb is None and gpu.host is None for gpu in config.gpus.values()):
        from shunter.llm.gpu.placement import devices

        if problem := next(filter(None, (device.not_here for device in devices(config))), None):
            raise SetupError(problem)


def _check_ports(config: Config, own: Collection[int] = ()) -> None:
    """The system already listens on its `own` ports."""
    for key, tables, fix in (
        ("listeners", config.listeners, "If Ollama has it, move Ollama with OLLAMA_HOST."),
        ("programs", config.programs, "If the program has it, start that on another port."),
    ):
        for name, table in tables.items():
            if table.port not in own and not is_free(table.host, table.port):
                raise SetupError(f"{key}.{name}: {table.host}:{table.port} is not free. {fix}")


def _private_servers(
    folder: Folder, config: Config, terminal: Terminal
) -> tuple[Json, str | None, list[Program]]:
    """Stand-ins for the servers that the config leaves out: URLs, the submit URL, programs."""
    servers = {
        key: prepare(folder, terminal.say)
        for key, prepare in SERVERS.items()
        if getattr(config, key) is None
    }
    submit_url = servers["nats_url"].submit_url if "nats_url" in servers else None
    urls = {key: server.url for key, server in servers.items()}
    return urls, submit_url, [server.program for server in servers.values()]


def _choose_model(folder: Folder, terminal: Terminal, programs: list[Program], own: Config) -> Json:
    from . import discovery, starter

    url, warning, tables = discovery.ollama_url(), "", {}
    if discovery.ollama_answers():
        tables = discovery.ollama_tables(url, own.gpus)
    elif expected := discovery.expected_ollama(folder, own.gpus):
        terminal.say(
            f"No model is configured, and your Ollama at {url} doesn't answer yet. Background "
            f"tasks wait for it. If it is gone for good, name another model in {config_file()}."
        )
        return expected
    if found := discovery.running_ollama():
        discovery.remember_ollama(folder, found)
    elif (found := discovery.provider_key(terminal.say, terminal.confirm)) is None:
        model, ollama, config = starter.serve(folder, terminal.say)
        programs.append(ollama)
        found = discovery.Found(model.name, config, f"the starter, {model.repository}")
        warning = f" {model.verdict} {starter.ON_THE_CPU}"
    terminal.say(
        f"No model is configured, so Shunter uses {found.description}.{warning}\n"
        f"`shunter init` writes a config for your card and your servers, to {config_file()}."
    )
    return {"models": {found.name: found.config}, **tables}


def worker_program(name: str, port: int, config: Config, folder: Folder) -> Program:
    # -P keeps the current folder, which may be anybody's project, off the import path.
    argv = [sys.executable, "-P", "-m", "shunter", "worker", name, "--port", str(port)]
    env = {**os.environ, "SHUNTER_DATA_DIR": str(folder.path)}
    grace = config.stop_write_seconds if name in ("executor", "llm", "gateway") else 0
    return Program(name, argv, lambda: answers(f"{config.url_at(port)}/readyz"), env, grace=grace)


def _wait_for(children: list[Child], terminal: Terminal) -> None:
    for child in sorted(children, key=lambda child: child.program.name == "ailog"):
        name = child.program.name
        # Tasks run without PostgreSQL, so its absence doesn't hold up the start.
        if name == "ailog" and not child.wait_until_ready(_AILOG_SECONDS):
            terminal.say(f"The AI log is waiting for PostgreSQL. {child.last_words()}")
        elif name != "ailog" and not child.wait_until_ready(_START_SECONDS):
            raise SetupError(f"{name} was not ready in {_START_SECONDS} s. {child.last_words()}")
