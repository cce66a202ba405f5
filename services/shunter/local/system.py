"""A whole system on this machine: its servers, a model, every worker and the gateway."""

import os
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import datetime

from shunter.base.errors import SetupError
from shunter.base.locks import locked
from shunter.base.paths import config_file
from shunter.config.loading import load_config
from shunter.config.root import Config
from shunter.prompting.action_files import load_actions
from shunter.prompting.prompt_files import load_prompts
from shunter_schemas import Json

from . import WORKERS
from .folder import Folder, Process, Running, Status, is_free
from .servers import SERVERS
from .supervisor import Child, Program, Supervisor, answers

_START_SECONDS = 180
_AILOG_SECONDS = 20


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
) -> Iterator[Running]:
    """Start everything, keep it alive during the block, and stop it afterwards."""
    config = load_config()
    folder.create()
    with ExitStack() as stack:
        if not stack.enter_context(locked(folder.path / "owner.lock", wait=False)):
            raise AlreadyRunning(
                f"A system is already running in {folder.path}. See `shunter status`, or set "
                "SHUNTER_DATA_DIR for a second one."
            )
        _check(config, port or config.port)
        folder.publish(None)
        stack.enter_context(locked(folder.path / "running.lock"))
        supervisor = stack.enter_context(Supervisor(folder.logs, terminal.say))
        stack.callback(folder.publish, None)

        if config.coding.agents and config.coding.runner == "bubblewrap" and not read_only:
            from .agents import provide_sandbox

            provide_sandbox(terminal.say)
        defaults, submit_url, programs = _private_servers(folder, config, terminal)
        # Workers may be started by hand, so the model is chosen even without the llm worker.
        if not config.models and not read_only:
            defaults["models"] = _choose_model(folder, terminal, programs)
        _wait_for(supervisor.start(programs), terminal)

        config = load_config(defaults)
        defaults["admin_token"] = config.admin_token or folder.secret("admin-token")
        chosen = {"gateway": port or config.port}
        ports = {n: chosen.get(n) or folder.port(n) for n in WORKERS if n not in without}
        health = {name: config.url_at(number) for name, number in ports.items()}
        urls = config.model_dump(include=set(SERVERS))
        status = Status(url=health.get("gateway"), submit_url=submit_url, **urls)
        if status.url:
            defaults["gateway_url"] = status.url
        running = Running(
            status=status, defaults=defaults | urls, health=health, read_only=read_only, since=since
        )

        def publish() -> None:
            children = supervisor.children
            status.processes = [Process(name=c.program.name, pid=c.process.pid) for c in children]
            folder.publish(running)

        publish()
        # The gateway loads beside the others, and listens once they are ready.
        with folder.starting():
            workers, gateway = (
                supervisor.start(
                    [worker_program(n, ports[n], config, folder) for n in stage if n in ports]
                )
                for stage in (WORKERS[:-1], WORKERS[-1:])
            )
            _wait_for(workers, terminal)
        _wait_for(gateway, terminal)
        running.ready = True
        publish()
        supervisor.keep_alive(on_restart=publish)
        yield running


def _check(config: Config, port: int | None) -> None:
    """Find the user's mistakes before anything is started."""
    load_prompts(config.prompts_dir)
    load_actions(config)
    secrets = [*config.missing_tool_secrets(), *config.missing_webhook_secret()]
    if problems := [*config.missing_folders(), *config.missing_keys(), *secrets]:
        raise SetupError("\n".join(problems))
    if port and not is_free(config.host, port):
        raise SetupError(f"Port {port} is taken. Choose another with --port.")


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


def _choose_model(folder: Folder, terminal: Terminal, programs: list[Program]) -> Json:
    from . import discovery, starter

    found = discovery.running_ollama() or discovery.provider_key(terminal.say, terminal.confirm)
    if found is None:
        model, ollama, config = starter.serve(folder, terminal.say)
        programs.append(ollama)
        found = discovery.Found(model.name, config, f"the starter, {model.repository}")
        warning = f" {model.verdict}"
    else:
        warning = ""
    terminal.say(
        f"No model is configured, so Shunter uses {found.description}.{warning}\n"
        f"To choose a better one, name it in {config_file()}. For one in your own Ollama:\n"
        '    [models.main]\n    id = "ollama_chat/qwen3:14b"\n    context = 16384'
    )
    return {found.name: found.config}


def worker_program(name: str, port: int, config: Config, folder: Folder) -> Program:
    # -P keeps the current folder, which may be anybody's project, off the import path.
    argv = [sys.executable, "-P", "-m", "shunter", "worker", name, "--port", str(port)]
    env = {**os.environ, "SHUNTER_DATA_DIR": str(folder.path)}
    grace = config.stop_write_seconds if name == "executor" else 0
    return Program(name, argv, lambda: answers(f"{config.url_at(port)}/readyz"), env, grace=grace)


def _wait_for(children: list[Child], terminal: Terminal) -> None:
    for child in sorted(children, key=lambda child: child.program.name == "ailog"):
        name = child.program.name
        # Tasks run without PostgreSQL, so its absence doesn't hold up the start.
        if name == "ailog" and not child.wait_until_ready(_AILOG_SECONDS):
            terminal.say(f"The AI log is waiting for PostgreSQL. {child.last_words()}")
        elif name != "ailog" and not child.wait_until_ready(_START_SECONDS):
            raise SetupError(f"{name} was not ready in {_START_SECONDS} s. {child.last_words()}")
