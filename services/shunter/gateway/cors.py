"""Lets the pages of the origins that the config lists use the API."""

import re
from collections.abc import Iterable

from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

_API = ("/v1/", "/ollama/", "/mcp", "/ag-ui", "/a2a", "/.well-known/")


def pattern_of(origins: Iterable[str]) -> str:
    """A `*` stands for any text."""
    return "|".join(re.escape(origin).replace(r"\*", ".*") for origin in origins) or "(?!)"


class Cors(CORSMiddleware):
    """Allows other origins on routes that take a token. Pages take a cookie, and allow none."""

    def __init__(self, app: ASGIApp, origins: Iterable[str]) -> None:
        super().__init__(
            app,
            allow_origin_regex=pattern_of(origins),
            allow_methods=["*"],
            allow_headers=["*"],
            allow_private_network=True,
            expose_headers=[
                "X-Shunter-Call",
                "X-Shunter-Task",
                "X-Shunter-Ignored",
                "X-Shunter-After",
                "Retry-After",
            ],
            max_age=3600,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_api = scope.get("path", "").startswith(_API)
        await (super().__call__ if is_api else self.app)(scope, receive, send)
