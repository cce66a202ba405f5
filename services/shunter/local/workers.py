"""Runs one replica of a worker in this process."""

import gc
import importlib
from datetime import datetime
from functools import partial

import uvloop

from shunter.base.errors import SetupError
from shunter.config.root import Config
from shunter.hosting.logs import set_up_logging


def run_worker(
    name: str,
    config: Config,
    port: int | None,
    *,
    read_only: bool = False,
    since: datetime | None = None,
) -> None:
    """Returns after SIGINT or SIGTERM. Only this worker's own dependencies are imported."""
    set_up_logging(config, name)
    # Events make many objects and few cycles. By default the collector would run every 700.
    gc.set_threshold(50_000)
    run = _gateway if name == "gateway" else partial(_worker, name, since)
    try:
        uvloop.run(run(config, port, read_only))
    except* SetupError as errors:  # One of the worker's jobs may have raised it.
        raise errors.exceptions[0] from None


async def _worker(
    name: str, since: datetime | None, config: Config, port: int | None, read_only: bool
) -> None:
    from shunter.hosting.service import Service

    module = importlib.import_module(f"shunter.{name}.worker")
    wire = getattr(module, "wire_for_reading", module.wire) if read_only else module.wire
    await Service(name, config, wire, read_only=read_only, since=since).serve(port or 0)


async def _gateway(config: Config, port: int | None, read_only: bool) -> None:
    from shunter.gateway import worker
    from shunter.gateway.app import create_app
    from shunter.hosting.serving import serve

    if config.admin_token is None:
        raise SetupError("The gateway needs a token. Set SHUNTER_ADMIN_TOKEN.")
    app = create_app(config.admin_token)
    work = partial(worker.run, app, config, read_only=read_only)
    await serve(app, config.host, port or config.port or 0, work)
