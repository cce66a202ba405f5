"""A port that serves the model endpoints alone, without a token, as Ollama's own does."""

import ipaddress
import re
import socket
from urllib.parse import urlsplit

from fastapi import FastAPI
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from shunter.config.root import Config

from . import problems
from .app import add_model_endpoints
from .auth.rights import Listener
from .cors import Cors, pattern_of

# Ollama's: pages on this machine, and desktop programs.
_OWN_ORIGINS = (
    *(f"{scheme}://*" for scheme in ("app", "file", "tauri", "vscode-webview", "vscode-file")),
    *(
        f"{scheme}://{host}{port}"
        for scheme in ("http", "https")
        for host in ("localhost", "127.0.0.1", "0.0.0.0")
        for port in ("", ":*")
    ),
)


class ListenerApp:
    """Serves a listener.

    It has no token, so only its checks keep web pages from using the models.
    """

    def __init__(self, gateway: FastAPI, config: Config, name: str) -> None:
        self._listener = Listener(name, config.listeners[name])
        self._origins = (*_OWN_ORIGINS, *config.cors_origins)
        app = FastAPI(openapi_url=None, redirect_slashes=False)
        app.state = gateway.state
        add_model_endpoints(app)
        problems.install(app)
        self._app = Cors(app, self._origins)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if refusal := self._refusal(Headers(scope=scope)):
            return await JSONResponse({"error": refusal}, 403)(scope, receive, send)
        if not scope["path"].startswith("/v1/"):
            scope = {**scope, "path": f"/ollama{scope['path']}"}
        return await self._app({**scope, "listener": self._listener}, receive, send)

    def _refusal(self, headers: Headers) -> str | None:
        host, origin = headers.get("host", ""), headers.get("origin")
        if _is_loopback(self._listener.config.host) and not _is_local(host):
            return f'The host "{host[:100]}" is not a name of this machine.'
        # A listener serves no page, so its own origin is one that a stranger has rebound to it.
        if origin and not re.fullmatch(pattern_of(self._origins), origin):
            return f'The origin "{origin[:100]}" is not among cors_origins.'
        return None


def _is_loopback(host: str) -> bool:
    return host == "localhost" or bool((address := _address(host)) and address.is_loopback)


def _is_local(host: str) -> bool:
    """A public name that leads to loopback is how a page gets round its browser's checks."""
    try:
        name = urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return False
    if address := _address(name):
        return not address.is_global
    own = name in ("", "localhost", socket.gethostname().lower())
    return own or name.endswith((".localhost", ".local", ".internal"))


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
