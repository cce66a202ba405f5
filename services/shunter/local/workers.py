"""Runs one replica of a worker in this process."""

import asyncio
import gc
import importlib
import os
import sys
from dataclasses import dataclass

import structlog
import uvloop

from shunter.base.errors import SetupError
from shunter.config.loading import load_config
from shunter.config.root import Config
from shunter.hosting.logs import set_up_logging
from shunter.hosting.serving import Lifetime
from shunter.hosting.watchdog import exit_when_stuck

from .folder import Folder, Running
from .programs import provide_llama_server

_LOOK_SECONDS = 1

logger = structlog.get_logger()


@dataclass(frozen=True)
class Launch:
    name: str
    port: int | None
    generation: int | None
    """Set if a supervisor has started it: the config that it is for."""
    health_port: int | None


def run_worker(launch: Launch) -> None:
    """Returns after SIGINT or SIGTERM. Only this worker's own dependencies are imported."""
    running = (folder := Folder()).running()
    if running is None:
        config = load_config()
    elif running.next_config and running.next_config.number == launch.generation:
        config = running.next_config.load()
    else:
        config = running.config.load()
    if running and not running.ready and launch.name == "gateway":
        importlib.import_module("shunter.gateway.serving")

        with folder.starting(shared=True):  # So once its URL answers, all else does.
            pass
    set_up_logging(config, launch.name)
    if launch.name == "llm" and running is None:
        provide_llama_server(config, logger.info)
    # Events make many objects and few cycles. By default the collector would run every 700.
    gc.set_threshold(50_000)
    lifetime = Lifetime(lambda: running is not None or _has_good_config())
    try:
        uvloop.run(_run(launch, config, running, lifetime))
    except* SetupError as errors:  # One of the worker's jobs may have raised it.
        raise errors.exceptions[0] from None
    if lifetime.reloads:
        os.execv(sys.executable, [sys.executable, "-P", "-m", "shunter", *sys.argv[1:]])


def _has_good_config() -> bool:
    try:
        load_config()
    except SetupError as error:
        logger.error("reload.refused", error=str(error))
        return False
    return True


async def _run(launch: Launch, config: Config, running: Running | None, lifetime: Lifetime) -> None:
    read_only, since = (running.read_only, running.since) if running else (False, None)
    by_hand = running and launch.generation is None
    watching = [asyncio.create_task(exit_when_stuck(config.tuning.stuck_loop))]
    watching += [asyncio.create_task(_follow(running, lifetime))] if running and by_hand else []
    if launch.name == "gateway":
        from shunter.gateway.serving import serve

        await serve(
            config,
            launch.port or config.port or 0,
            lifetime,
            read_only=read_only,
            with_listeners=running is None or running.supervisor is not None,
            supervised=launch.generation is not None,
            health_port=launch.health_port,
        )
    else:
        from shunter.hosting.service import Service

        module = importlib.import_module(f"shunter.{launch.name}.worker")
        wire = getattr(module, "wire_for_reading", module.wire) if read_only else module.wire
        service = Service(launch.name, config, wire, read_only=read_only, since=since)
        await service.serve(launch.port or 0, lifetime)
    for task in watching:
        task.cancel()


async def _follow(started_in: Running, lifetime: Lifetime) -> None:
    """A replica that was started by hand reloads when its system has."""
    while not ((now := Folder().running()) and now.config.number > started_in.config.number):  # noqa: ASYNC110
        await asyncio.sleep(_LOOK_SECONDS)
    lifetime.reload()
