"""Wires the gateway."""

import asyncio

import nats
from fastapi import FastAPI

from shunter.runtime import connection, metrics, streams
from shunter.runtime.admission import Admission
from shunter.runtime.config import Config
from shunter.runtime.replicas import Presence

from .callers import Callers
from .context import Link
from .feed import Feed
from .overview import Overview
from .pages.stories import Stories
from .sessions import Sessions


async def run(app: FastAPI, config: Config, *, read_only: bool = False) -> None:
    """Link the application to the bus, until cancelled."""
    nc = await nats.connect(**connection.options(config, "gateway"))
    try:
        await streams.set_up(nc, config)
        log = metrics.CountedLog(nc, config, "gateway")
        metrics.start_at_zero("gateway", config)
        app.state.overview = Overview(log, config)
        app.state.stories = Stories(log)
        await app.state.stories.read_ahead()
        sessions = Sessions(log.js, app.state.admin_token)
        await (callers := Callers()).serve(nc)
        link = Link(log, Feed(log), Admission(log, config), config, sessions, callers)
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
