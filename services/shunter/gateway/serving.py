"""The gateway's ports: its own, and those of the listeners and the programs."""

import asyncio
import resource
from contextlib import AsyncExitStack, suppress

from shunter.base.errors import SetupError
from shunter.config.root import Config
from shunter.hosting.serving import Lifetime, Server, listening

from . import worker
from .app import create_app
from .context import GatewayContext
from .listeners import ListenerApp
from .programs.port import ProgramPort

_POLL = 0.05
_SHORT_REQUESTS = 1


async def serve(
    config: Config,
    port: int,
    lifetime: Lifetime,
    *,
    read_only: bool,
    with_listeners: bool,
    supervised: bool,
    health_port: int | None,
) -> None:
    """Run a gateway. With a `health_port`, it takes over another's ports once it can serve."""
    if config.admin_token is None:
        raise SetupError("The gateway needs a token. Set SHUNTER_ADMIN_TOKEN.")
    if missing := not read_only and config.missing_trigger_secrets():
        raise SetupError("\n".join(missing))
    # Each caller that waits or follows events holds a socket, and the usual soft limit is 1,024.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    app, servers = create_app(config.admin_token, config.cors_origins), list[Server | ProgramPort]()
    app.state.is_supervised = supervised
    ports = AsyncExitStack()

    async def listen() -> None:
        sites = [listening(app, config.host, port, shared=supervised)]
        for name, own in config.listeners.items() if with_listeners else ():
            sites.append(listening(ListenerApp(app, config, name), own.host, own.port, shared=True))
        sites += [listening(app, "127.0.0.1", health_port)] if health_port else []
        for site in sites:
            servers.append(await ports.enter_async_context(site))
        for name, program in config.programs.items() if with_listeners else ():
            own_port = ProgramPort(app.state, config, name).listening(program.port)
            servers.append(await ports.enter_async_context(own_port))

    async def work() -> None:
        if not health_port:
            await listen()
        on_link = listen if health_port else None
        await worker.run(
            app, config, read_only=read_only, runs_batches=with_listeners, on_link=on_link
        )

    async def drain() -> None:
        if app.state.batch_runner:
            app.state.batch_runner.retire()
        for server in servers:
            server.take_no_more()
        if not lifetime.stops:
            await asyncio.sleep(_SHORT_REQUESTS)
        with suppress(TimeoutError):
            async with asyncio.timeout(config.stop_write_seconds):
                while _has_callers(app.state.link):  # noqa: ASYNC110
                    await asyncio.sleep(_POLL)

    async with ports:
        await lifetime.run(work(), drain)


def _has_callers(link: GatewayContext | None) -> bool:
    """Whether callers wait for replies.

    While NATS is down none can get one, so they don't count.
    """
    return link is not None and link.log.nc.is_connected and len(link.callers) > 0
