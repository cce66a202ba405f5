"""What a process needs in order to make such calls."""

from dataclasses import dataclass

from shunter.bus.callers import Callers
from shunter.bus.log import Log
from shunter.config.root import Config

from .outcomes import Outcomes


@dataclass(frozen=True)
class CallLink:
    log: Log
    config: Config
    callers: Callers
    outcomes: Outcomes


async def open_link(log: Log, config: Config) -> CallLink:
    callers, outcomes = Callers(log.nc, config.takeover_seconds), Outcomes(log)
    await callers.serve()
    await outcomes.listen()
    return CallLink(log, config, callers, outcomes)
