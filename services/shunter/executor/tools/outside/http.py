"""Tools that are one HTTP request, as the config declares it."""

import json
from functools import partial
from typing import Any
from urllib.parse import quote

import httpx2

from shunter.config.secrets import hide_passwords
from shunter.config.tools import PLACEHOLDER, HttpTool
from shunter_schemas import Json, ToolSpec, Traits
from shunter_schemas.limits import MAX_TOOL_RESULT_BYTES

from ..base import TIMEOUT, NoResult, NotSent, Result, ToolError
from .declared import DeclaredTool, qualified, trusted_read_only
from .fill import names_in

HTTP = "http"
_NOT_SENT = (
    httpx2.ConnectError,
    httpx2.ConnectTimeout,
    httpx2.PoolTimeout,
    httpx2.LocalProtocolError,
)
# A proxy says these when it has had no answer itself.
_NO_ANSWER = (502, 504)


def declare(http: httpx2.AsyncClient, name: str, config: HttpTool, client: str) -> DeclaredTool:
    # What the config doesn't list must not reach the API.
    schema: Json = {"additionalProperties": False} | config.parameters
    in_url = PLACEHOLDER.findall(config.url)
    within = names_in(config.parameters)
    needed = [*in_url, *(name for name in config.filled if name not in within)]
    schema["properties"] = {name: {} for name in needed} | schema.get("properties", {})
    schema["required"] = list(dict.fromkeys([*schema.get("required", ()), *needed]))
    return DeclaredTool(
        ToolSpec(name=qualified(HTTP, name), description=config.description, parameters=schema),
        hints=Traits(
            read_only=trusted_read_only(name, config.method == "GET"),
            action_type="delete" if config.method == "DELETE" else None,
        ),
        target=f"It is sent as {config.method} {hide_passwords(config.url.partition('?')[0])}.",
        address=[config.method, config.url],
        rule=config,
        timeout=TIMEOUT,
        cache=False,
        send=partial(_send, http, config, client),
        check=partial(_check, config, client),
    )


async def _check(config: HttpTool, client: str, arguments: Json) -> None:
    _request(config, client, arguments)


async def _send(http: httpx2.AsyncClient, config: HttpTool, client: str, arguments: Json) -> Result:
    try:
        request = _request(config, client, arguments)
        response = await http.send(request, stream=True)
        try:
            text = await _text(response)
        finally:
            await response.aclose()
    except _NOT_SENT as error:
        raise NotSent(f"The API can't be reached ({type(error).__name__}).") from None
    except httpx2.HTTPError as error:
        raise NoResult(f"The connection to the API broke ({type(error).__name__}).") from None
    status = f"HTTP {response.status_code} {response.reason_phrase}"
    if response.status_code in _NO_ANSWER:
        raise NoResult(f"A proxy before the API answered {status}.")
    # A redirect is never followed. After a POST, 303 says that the work is done.
    if response.is_success or (response.status_code == 303 and config.method != "GET"):
        return Result(text=text or status)
    raise ToolError(f"The API answered {status}. {text}".strip())


def _request(config: HttpTool, client: str, arguments: Json) -> httpx2.Request:
    """Build the request apart from the shared client, which would add another caller's cookies."""
    try:
        url = httpx2.URL(PLACEHOLDER.sub(lambda found: _encoded(found[1], arguments), config.url))
    except httpx2.InvalidURL as error:
        raise ToolError(f"These values make no URL: {error}") from None
    rest = {k: v for k, v in arguments.items() if k not in PLACEHOLDER.findall(config.url)}
    headers = httpx2.Headers(config.credentials(client).headers)
    headers.setdefault("User-Agent", "shunter")
    if config.method not in ("GET", "DELETE"):
        return httpx2.Request(config.method, url, headers=headers, json=rest)
    for name, value in rest.items():
        if name in url.params:
            raise ToolError(f'"{name}" is fixed by the config. Leave it out.')
        for item in value if isinstance(value, list) else [value]:
            url = url.copy_add_param(name, _as_text(item))
    return httpx2.Request(config.method, url, headers=headers)


def _encoded(name: str, arguments: Json) -> str:
    # Encoded or not, these would name another resource.
    if (text := _as_text(arguments[name])) in ("", ".", ".."):
        raise ToolError(f"{name} can't be {text!r}.")
    return quote(text, safe="")


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


async def _text(response: httpx2.Response) -> str:
    """Reads no further than it takes to see that the result is over the limit."""
    pieces, length = [], 0
    async for piece in response.aiter_text():
        pieces.append(piece)
        if (length := length + len(piece)) > MAX_TOOL_RESULT_BYTES:
            break
    return "".join(pieces)
