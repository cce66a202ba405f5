"""A request to load or unload a model, where its server is not the one to answer."""

import json

from shunter_schemas import Response

from ..assembly import Assembly
from ..attempt import Exchange
from ..replies import Reply
from .outlet import Call


class Loading(Exchange):
    """The queue unloads a model of Ollama's. One of another server is always loaded."""

    def __init__(self, call: Call) -> None:
        super().__init__(call.model, call.slot, call.request.chat, Assembly(), call.patience)
        self._call = call

    async def run(self) -> Reply:
        call, action = self._call, self._call.request.action
        if action == "unload" and (owner := self.slot.owner):
            await owner.unload(self.model.name)
        assert call.api.writer
        reply = call.api.writer(call.body, call.id).whole(Response(finish_reason=action))
        call.outlet.start(200, "application/json", [])
        await call.outlet.end(f"{json.dumps(reply)}\n".encode())
        return Reply()
