"""One connection to an MCP server, made when it is needed and made again when it has broken."""

import asyncio
import os
import threading
import time
from contextlib import AsyncExitStack, suppress
from typing import Any, TextIO

import httpx2
import structlog
from mcp import Client, MCPError, types
from mcp.client.oauth import AuthorizationRequiredError, OAuthError
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from shunter.base.cancellation import stop
from shunter.base.errors import suggest
from shunter.base.json_schema import schema_error
from shunter.config.secrets import hide_passwords
from shunter.config.tools import McpServer
from shunter_schemas import Json
from shunter_schemas.limits import MAX_TOOL_RESULT_BYTES

from ..base import NoResult, NotSent, ToolError
from ..questions import ASK, Ask
from .elicitation import elicit
from .fill import names_in
from .oauth import auth_for
from .transports import mend_response, stdio

_LISTING_SECONDS = 60
_CLOSING_SECONDS = 5
# What the SDK makes of an HTTP error with no JSON-RPC reply in it, such as a proxy's.
_NO_REPLY = "Server returned an error response"

logger = structlog.get_logger()


class Connection:
    def __init__(self, name: str, config: McpServer, client: str | None, start_wait: float) -> None:
        """`client` is set if it has credentials of its own."""
        self.warnings: list[str] = []
        self._name = name
        self._config = config
        self._client = client
        self._start_wait = start_wait
        self._worth_waiting_until = 0.0
        self._askers: list[Ask | None] = []
        self._malformed: dict[str, str] = {}
        self._session: _Session | None = None
        self._listing: asyncio.Task[list[types.Tool] | ToolError] | None = None
        self._listed_at = float("-inf")
        self._writes = 0
        self._vetted: tuple[list[types.Tool], list[types.Tool]] = ([], [])

    async def tools(self, *, fresh: bool = False, patient: bool = True) -> list[types.Tool]:
        """A fresh list also proves that the connection is alive. Raises NotSent.

        Unless `patient`, it waits only in the first seconds of a listing, and then gives the last.
        """
        # A server that handles one request at a time is silent while it works on a write.
        if self._writes and self._session:
            return self._vetted[1]
        stale = fresh or time.monotonic() - self._listed_at > _LISTING_SECONDS
        if self._listing is None or (stale and self._listing.done()):
            wait = self._start_wait / 5 if self._listing else self._start_wait
            self._worth_waiting_until = time.monotonic() + wait
            self._listing = asyncio.create_task(self._list_or_reconnect())
        # All callers share one try, and none of them can cancel it.
        listing, left = self._listing, max(self._worth_waiting_until - time.monotonic(), 0)
        if not (listing.done() or await _ends(listing, None if patient else left)):
            if self._vetted[1]:
                return self._vetted[1]
            raise NotSent(f'The MCP server "{self._name}" has not answered yet.')
        if isinstance(listed := listing.result(), ToolError):
            raise NotSent(str(listed))
        return listed

    async def call(self, tool: str, arguments: Json, *, repeatable: bool) -> types.CallToolResult:
        """Call a tool of the server. A call is sent a second time only if it is `repeatable`."""
        if repeatable:
            await self.tools()
            with suppress(NoResult, NotSent):
                return await self._call(tool, arguments)
            await self.tools(fresh=True)
            return await self._call(tool, arguments)
        self._writes += 1
        try:
            return await self._call(tool, arguments)
        finally:
            self._writes -= 1

    async def close(self) -> None:
        if self._listing:
            await stop(self._listing)
        await self._disconnect()

    async def _call(self, tool: str, arguments: Json) -> types.CallToolResult:
        if self._session is None:
            raise NotSent(f'The connection to the MCP server "{self._name}" broke.')
        self._askers.append(asker := ASK.get())
        try:
            return await (await self._session.client()).call_tool(tool, arguments)
        except asyncio.CancelledError:
            self._listed_at = float("-inf")  # It may hang, so the next use checks on it.
            raise
        except Exception as error:
            if _is_refusal(error):
                raise ToolError(str(error)) from None
            if isinstance(error, OAuthError):
                raise NotSent(self._unavailable(error)) from None
            self._listed_at, cause = float("-inf"), _cause(error)
            raise NoResult(f'The MCP server "{self._name}" gave no result: {cause}') from None
        finally:
            self._askers.remove(asker)

    async def _elicit(self, context: object, params: types.ElicitRequestParams) -> Any:
        """An older server doesn't say which call it asks about, and it may be another client's."""
        own = ASK.get() if ASK.get() in self._askers else None
        if ask := own or (self._askers[0] if len(self._askers) == 1 else None):
            return await elicit(ask, self._name, params)
        message = "The user can't be asked while several calls run. Make this call alone."
        return types.ErrorData(code=types.INVALID_REQUEST, message=message)

    async def _without_malformed_tools(self, message: Any, call_next: Any) -> Any:
        """The SDK would refuse the whole list for one."""
        result = await call_next(message)
        if message.method != "tools/list" or not isinstance(result.get("tools"), list):
            return result
        usable = []
        for tool in (each for each in result["tools"] if isinstance(each, dict)):
            try:
                if types.Tool.model_validate(tool).input_schema.get("type") != "object":
                    raise ValueError
                usable.append(tool)
            except ValueError:
                self._malformed[str(tool.get("name"))] = "it describes no object."
        return result | {"tools": usable}

    def _unavailable(self, error: Exception) -> str:
        cause = _cause(error)
        if isinstance(_innermost(error), AuthorizationRequiredError):
            whose = f" --client {self._client}" if self._client else ""
            cause = f"nobody has signed in. Run `shunter tool login {self._name}{whose}`."
        return f'The MCP server "{self._name}" is unavailable: {cause}'

    async def _list_or_reconnect(self) -> list[types.Tool] | ToolError:
        if self._session:
            try:
                return await self._list(self._session)
            except Exception as error:
                if self._writes and isinstance(error, TimeoutError):
                    return self._vetted[1]
            await self._disconnect()
        hooks = {
            "elicitation_callback": self._elicit,
            "middleware": [self._without_malformed_tools],
        }
        self._session = _Session(self._config, self._client, hooks)
        try:
            return await self._list(self._session)
        except Exception as error:
            self._listed_at, self._vetted = float("-inf"), ([], [])
            logger.warning("mcp.unavailable", server=self._name, error=_cause(error))
            await self._disconnect()
            return NotSent(self._unavailable(error))

    async def _list(self, session: "_Session") -> list[types.Tool]:
        async with asyncio.timeout(max(self._config.timeout, session.time_to_start)):
            client = await session.client()
            page = await client.list_tools()
            listed = list(page.tools)
            while page.next_cursor:
                page = await client.list_tools(cursor=page.next_cursor)
                listed += page.tools
        if listed != self._vetted[0]:
            self._vetted = listed, self._usable(listed)
        self._listed_at = time.monotonic()
        return self._vetted[1]

    def _usable(self, listed: list[types.Tool]) -> list[types.Tool]:
        flaws = self._malformed | {tool.name: schema_error(tool.input_schema) for tool in listed}
        self.warnings = [
            f"mcp.{self._name}.tools.{name}: the server has no such tool. {suggest(name, flaws)}"
            for name in self._config.tools
            if name not in flaws
        ]
        self.warnings += [
            f'Tool "{name}" of "{self._name}" is left out, as its schema is invalid: {flaw}'
            for name, flaw in flaws.items()
            if flaw
        ]
        taken = {name for t in listed if not flaws[t.name] for name in names_in(t.input_schema)}
        self.warnings += [
            f"mcp.{self._name}.fill.{name}: no tool has this argument. {suggest(name, taken)}"
            for name, template in self._config.fill.items()
            if template and name not in taken
        ]
        for warning in self.warnings:
            logger.warning("mcp.warning", warning=warning)
        return [tool for tool in listed if not flaws[tool.name]]

    async def _disconnect(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.close()


class _Session:
    """The SDK's client must be entered and left in one asyncio task, so it gets one of its own."""

    def __init__(self, config: McpServer, owner: str | None, hooks: dict[str, Any]) -> None:
        self._client: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self._closing = asyncio.Event()
        self._holder = asyncio.create_task(self._hold(config, owner, hooks))

    @property
    def time_to_start(self) -> float:
        """A short timeout for calls must not cut short a slow start."""
        return 0 if self._client.done() else 30

    async def client(self) -> Client:
        return await asyncio.shield(self._client)

    async def close(self) -> None:
        self._closing.set()
        if self._client.done():
            await asyncio.wait([self._holder], timeout=_CLOSING_SECONDS)
        await stop(self._holder)

    async def _hold(self, config: McpServer, owner: str | None, hooks: dict[str, Any]) -> None:
        ASK.set(None)  # It outlives the call that has started it.
        try:
            async with AsyncExitStack() as stack:
                server = await _transport(stack, config, owner)
                # A change that was made must not be reported as failed for its result's shape.
                client = Client(server, cache=None, validate_tool_results=False, **hooks)
                self._client.set_result(await stack.enter_async_context(client))
                await self._closing.wait()
        except Exception as error:
            if not self._client.done():
                self._client.set_exception(error)


async def _transport(stack: AsyncExitStack, config: McpServer, owner: str | None) -> Any:
    credentials = config.credentials(owner or "")
    if config.command:
        return stdio(config, credentials.env, stack.enter_context(_pipe_to_log(config.command)))
    http = httpx2.AsyncClient(
        headers={"Accept-Encoding": "identity"} | credentials.headers,
        auth=auth_for(config, owner) if config.oauth else None,
        timeout=httpx2.Timeout(30, read=None),
        event_hooks={"response": [mend_response]},
    )
    return streamable_http_client(
        str(config.url),
        http_client=await stack.enter_async_context(http),
        max_sse_event_size=3 * MAX_TOOL_RESULT_BYTES,
        keep_open_on_network_error=True,
    )


def _pipe_to_log(command: str) -> TextIO:
    """A server's stderr goes through the log, which redacts secrets."""
    reading, writing = os.pipe()

    def forward() -> None:
        with os.fdopen(reading, encoding="utf-8", errors="replace") as lines:
            for line in lines:
                logger.warning("mcp.stderr", command=command, text=line.rstrip())

    threading.Thread(target=forward, daemon=True).start()
    return os.fdopen(writing, "w")


def _is_refusal(error: Exception) -> bool:
    """The server itself has said that the call failed."""
    return (
        isinstance(error, MCPError)
        and not isinstance(error, ConnectionClosedError | SessionNotFoundError)
        and error.code != types.PARSE_ERROR
        and error.message != _NO_REPLY
    )


async def _ends(task: asyncio.Task[Any], seconds: float | None) -> bool:
    return bool((await asyncio.wait([task], timeout=seconds))[0])


def _innermost(error: BaseException) -> BaseException:
    return _innermost(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _cause(error: BaseException) -> str:
    if isinstance(error := _innermost(error), TimeoutError):
        return "it did not answer in time."
    return hide_passwords(str(error) or type(error).__name__).rstrip(".") + "."
