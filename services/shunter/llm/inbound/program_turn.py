"""A program's turn on its GPU. The gateway passes the request to the program itself."""

from ..calls.attempt import Exchange
from ..replies.assembly import Assembly
from ..replies.checking import Reply
from .responder import Call

_POLL_SECONDS = 0.05


class ProgramTurn(Exchange):
    """Tells the gateway to go ahead. It lasts until the request has ended, and then the work."""

    def __init__(self, call: Call) -> None:
        super().__init__(call.model, call.slot, call.request.chat, Assembly(), call.patience)
        self._call = call

    async def run(self) -> Reply:
        owner, ticket, responder = self.slot.owner, self.slot.ticket, self._call.responder
        assert owner
        assert ticket
        responder.start(200, "text/plain", [])
        await responder.write(b"go")
        async for _ in self._call.link.upload(_POLL_SECONDS):
            pass  # The gateway sends nothing, and ends its upload when the request has ended.
        await owner.programs[self.model.name].follow(ticket)
        await responder.end()
        return Reply()
