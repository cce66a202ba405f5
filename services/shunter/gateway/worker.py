"""Wires the gateway."""

import asyncio
from collections.abc import Awaitable, Callable

import nats
from fastapi import FastAPI

from shunter.bus import connection, streams
from shunter.bus.buckets import keep_in_memory
from shunter.calling.link import open_link
from shunter.config.root import Config
from shunter.hosting import metrics
from shunter.hosting.replicas import Presence
from shunter.intake.admission import Admission
from shunter.stores.rate_limits import RateLimits

from .adapters import nats_api
from .auth.sessions import Sessions
from .batches.runner import BatchRunner
from .context import GatewayContext
from .feed import Feed
from .pages.trackers import TrackerCache
from .status.overview import Overview


async def run(
    app: FastAPI,
    config: Config,
    *,
    read_only: bool = False,
    runs_batches: bool = True,
    on_link: Callable[[], Awaitable[None]] | None = None,
) -> None:
    """Link the application to the bus, until cancelled."""
    nc = await nats.connect(**connection.options(config, "gateway"))
    window = config.tuning.rate_limit_window
    limits = RateLimits(config.redis_url, window) if config.redis_url else None
    try:
        await streams.set_up(nc, config)
        log = metrics.CountedLog(nc, config, "gateway")
        await keep_in_memory(nc, log.js, *streams.SELDOM_WRITTEN)
        metrics.start_at_zero("gateway", config)
        app.state.overview = Overview(log, config)
        app.state.trackers = TrackerCache(log)
        await app.state.trackers.read_ahead()
        sessions = Sessions(log.js, app.state.admin_token)
        calls = await open_link(log, config)
        link = GatewayContext(
            **vars(calls),
            feed=Feed(log),
            admission=Admission(log, config),
            sessions=sessions,
            rate_limits=limits,
        )
        app.state.link = link
        async with asyncio.TaskGroup() as jobs:
            if not read_only:
                jobs.create_task(nats_api.serve(link, subscribed := asyncio.Event()))
                await subscribed.wait()
                presence = Presence(log, config.takeover_seconds)
                await presence.announce()
                jobs.create_task(presence.keep_up())
            if runs_batches and not read_only:
                app.state.batch_runner = BatchRunner(link)
                jobs.create_task(app.state.batch_runner.run())
            jobs.create_task(link.feed.run())
            if on_link:
                await on_link()
            try:
                await connection.watch(nc)
            finally:
                link.outcomes.stop()
    finally:
        await connection.close(nc)
        if limits:
            await limits.close()
