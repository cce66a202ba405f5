"""A request to load or unload a model that Shunter answers itself."""

import json
from contextlib import aclosing

from shunter_schemas import Response

from ..calls.attempt import Exchange
from ..gpu.backends.ollama import OllamaServer
from ..replies.assembly import Assembly
from ..replies.checking import Reply
from .responder import Call


class Loading(Exchange):
    """Ollama answers an unload before it is done. A model of another server is always loaded."""

    def __init__(self, call: Call) -> None:
        super().__init__(call.model, call.slot, call.request.chat, Assembly(), call.patience)
        self._call = call

    async def run(self) -> Reply:
        call, action = self._call, self._call.request.action
        config, owner = self.model.config, self.slot.owner
        if action == "unload" and owner and config.swappable:
            await owner.unload(self.model.name)
        elif action == "unload":
            async with aclosing(OllamaServer(str(config.server), config.api_key)) as server:
                await server.unload(config.served_name, self.model.timeout)
        assert call.api.writer
        reply = call.api.writer(call.body, call.id).whole(Response(finish_reason=action))
        call.responder.start(200, "application/json", [])
        await call.responder.end(f"{json.dumps(reply)}\n".encode())
        return Reply()
