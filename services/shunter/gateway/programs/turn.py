"""The gateway's side of a program's turn, which is a model call without a prompt or a reply."""

import asyncio

from shunter.bus.callers import Ending
from shunter.calling.pending_call import BROKE_OFF
from shunter.calling.upload import Upload
from shunter.protocols import APIS
from shunter_schemas import PROGRAM_TURN, Failure

from ..models.calls import Caller


class Turn:
    def __init__(self, caller: Caller, program: str, request: str) -> None:
        """`request` is the method and the path, which the AI log shows."""
        self.granted: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._caller = caller
        self._body = {"model": program, "input": request}
        self._upload = Upload()
        self._has_request_ended = False

    def end_request(self) -> None:
        """The turn goes on for as long as the program is busy."""
        self._has_request_ended = True
        self._upload.close()

    async def hold(self) -> Failure | None:
        """Wait for the turn, and keep it until it is over. Gives the reason if it ends early."""
        while (failure := await self._hold_once()) is BROKE_OFF and not self._has_request_ended:
            pass  # Its worker is gone, and the next one must hear that the program is at work.
        return failure

    async def _hold_once(self) -> Failure | None:
        call = self._caller.call(APIS[PROGRAM_TURN], self._body, self._upload)
        tick = self._caller.link.config.takeover_seconds / 4
        async with call.sent():
            while True:
                news = await call.next_news(tick)
                if isinstance(news, Failure):
                    return news
                if isinstance(news, Ending):
                    return news.failure
                if news and not self.granted.done():
                    self.granted.set_result(None)
