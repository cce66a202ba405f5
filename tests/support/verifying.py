"""Whatever task an end-to-end test leaves in its data folder must replay as it was recorded."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import nats

from shunter.bus import connection, subjects
from shunter.bus.log import Log
from shunter.bus.records import in_log
from shunter.bus.subjects import LaneId
from shunter.config.root import Config
from shunter.local import servers
from shunter.local.folder import Folder
from shunter_schemas import TaskSubmitted

from .history import History
from .servers import Local


def verify_every_task(data):
    folder = Folder(data)
    server = Local(servers.nats(folder, print), folder)
    try:
        with ThreadPoolExecutor() as apart:  # The test may have an event loop of its own.
            histories = apart.submit(asyncio.run, _histories(server.url)).result()
    finally:
        server.stop()
    for history in histories:
        history.verified()


async def _histories(url):
    config, histories = Config(nats_url=url), []
    async with await nats.connect(**connection.options(config, "test")) as nc:
        log = Log(nc, config, "test")
        if subjects.LOG in [stream.config.name for stream in await log.js.streams_info()]:
            async for first in log.read(subjects.events(type=TaskSubmitted.type)):
                entries = await in_log(log, *LaneId.of(first.subject)[:2])
                histories.append(History([await log.envelope(entry) for entry in entries]))
    return histories
