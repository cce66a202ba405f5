"""Wires the gateway."""

import nats
from fastapi import FastAPI

from shunter.runtime import connection, streams
from shunter.runtime.admission import Admission
from shunter.runtime.config import Config
from shunter.runtime.log import Log

from .context import Link
from .feed import Feed


async def run(app: FastAPI, config: Config) -> None:
    """Link the application to the bus, until cancelled."""
    nc = await nats.connect(**connection.options(config, "gateway"))
    try:
        await streams.set_up(nc, config)
        log = Log(nc, config, "gateway")
        app.state.link = link = Link(log, Feed(log), Admission(log, config), config)
        await link.feed.run()
    finally:
        await nc.close()
