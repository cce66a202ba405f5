"""Wires the gateway."""

import asyncio

import nats
from fastapi import FastAPI

from shunter.bus import connection, streams
from shunter.config.root import Config
from shunter.hosting import metrics
from shunter.hosting.replicas import Presence
from shunter.intake.admission import Admission

from .auth.sessions import Sessions
from .context import GatewayContext
from .feed import Feed
from .models.callers import Callers
from .pages.trackers import TrackerCache
from .status.overview import Overview


async def run(app: FastAPI, config: Config, *, read_only: bool = False) -> None:
    """Link the application to the bus, until cancelled."""
    nc = await nats.connect(**connection.options(config, "gateway"))
    try:
        await streams.set_up(nc, config)
        log = metrics.CountedLog(nc, config, "gateway")
        metrics.start_at_zero("gateway", config)
        app.state.overview = Overview(log, config)
        app.state.trackers = TrackerCache(log)
        await app.state.trackers.read_ahead()
        sessions = Sessions(log.js, app.state.admin_token)
        await (callers := Callers()).serve(nc)
        link = GatewayContext(log, Feed(log), Admission(log, config), config, sessions, callers)
        app.state.link = link
        async with asyncio.TaskGroup() as jobs:
            if not read_only:
                presence = Presence(log, config.takeover_seconds)
                await presence.announce()
                jobs.create_task(presence.keep_up())
            jobs.create_task(link.feed.run())
            await connection.watch(nc)
    finally:
        await connection.close(nc)
