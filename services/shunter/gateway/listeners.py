"""A port that serves the model endpoints alone, without a token, as Ollama's own does."""

from fastapi import FastAPI
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from shunter.config.root import Config

from . import problems
from .app import add_model_endpoints
from .auth.rights import Listener
from .cors import Cors
from .hosts import HostRules


class ListenerApp:
    """Serves a listener.

    It has no token, so only its checks keep web pages from using the models.
    """

    def __init__(self, gateway: FastAPI, config: Config, name: str) -> None:
        self._listener = Listener(name, config.listeners[name])
        self._rules = HostRules(config, self._listener.config.host)
        app = FastAPI(openapi_url=None, redirect_slashes=False)
        app.state = gateway.state
        add_model_endpoints(app)
        problems.install(app)
        self._app = Cors(app, self._rules.origins)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        if refusal := self._rules.refusal(headers.get("host", ""), headers.get("origin")):
            return await JSONResponse({"error": refusal}, 403)(scope, receive, send)
        if not scope["path"].startswith("/v1/"):
            scope = {**scope, "path": f"/ollama{scope['path']}"}
        return await self._app({**scope, "listener": self._listener}, receive, send)
