"""One connection to an MCP server, made when it is needed and made again when it has broken."""

import asyncio
import os
import threading
import time
from contextlib import AsyncExitStack, suppress
from typing import Any, TextIO

import httpx2
import structlog
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from shunter.base.cancellation import stop
from shunter.base.errors import suggest
from shunter.base.json_schema import schema_error
from shunter.config.secrets import hide_passwords
from shunter.config.tools import Credentials, McpServer
from shunter_schemas import Json
from shunter_schemas.limits import MAX_TOOL_RESULT_BYTES

from ..tools import NoResult, NotSent, ToolError
from .fill import names_in

_LISTING_SECONDS = 60
_CLOSING_SECONDS = 5
# What the SDK makes of an HTTP error with no JSON-RPC reply in it, such as a proxy's.
_NO_REPLY = "Server returned an error response"

logger = structlog.get_logger()


class Connection:
    def __init__(self, name: str, config: McpServer, credentials: Credentials) -> None:
        self.failing = False
        """The last try to reach the server failed."""
        self.warnings: list[str] = []
        self._name = name
        self._config = config
        self._credentials = credentials
        self._session: _Session | None = None
        self._listing: asyncio.Task[list[types.Tool] | ToolError] | None = None
        self._listed_at = float("-inf")
        self._writes = 0
        self._vetted: tuple[list[types.Tool], list[types.Tool]] = ([], [])

    async def tools(self, *, fresh: bool = False) -> list[types.Tool]:
        """A fresh list also proves that the connection is alive. Raises NotSent."""
        # A server that handles one request at a time is silent while it works on a write.
        if self._writes and self._session:
            return self._vetted[1]
        stale = fresh or time.monotonic() - self._listed_at > _LISTING_SECONDS
        if self._listing is None or (stale and self._listing.done()):
            self._listing = asyncio.create_task(self._list_or_reconnect())
        # All callers share one try, and none of them can cancel it.
        if isinstance(listed := await asyncio.shield(self._listing), ToolError):
            raise NotSent(str(listed))
        return listed

    async def call(self, tool: str, arguments: Json, *, repeatable: bool) -> types.CallToolResult:
        """Only a call that is `repeatable` is ever sent twice."""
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
        try:
            return await (await self._session.client()).call_tool(tool, arguments)
        except asyncio.CancelledError:
            self._listed_at = float("-inf")  # It may hang, so the next use checks on it.
            raise
        except Exception as error:
            if _is_refusal(error):
                raise ToolError(str(error)) from None
            self._listed_at, cause = float("-inf"), _cause(error)
            raise NoResult(f'The MCP server "{self._name}" gave no result: {cause}') from None

    async def _list_or_reconnect(self) -> list[types.Tool] | ToolError:
        if self._session:
            try:
                return await self._list(self._session)
            except Exception as error:
                if self._writes and isinstance(error, TimeoutError):
                    return self._vetted[1]
            await self._disconnect()
        self._session = _Session(self._config, self._credentials)
        try:
            return await self._list(self._session)
        except Exception as error:
            self.failing, self._listed_at, cause = True, float("-inf"), _cause(error)
            logger.warning("mcp.unavailable", server=self._name, error=cause)
            await self._disconnect()
            return NotSent(f'The MCP server "{self._name}" is unavailable: {cause}')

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
        self.failing, self._listed_at = False, time.monotonic()
        return self._vetted[1]

    def _usable(self, listed: list[types.Tool]) -> list[types.Tool]:
        flaws = {tool.name: schema_error(tool.input_schema) for tool in listed}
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

    def __init__(self, config: McpServer, credentials: Credentials) -> None:
        self._client: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self._closing = asyncio.Event()
        self._holder = asyncio.create_task(self._hold(config, credentials))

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

    async def _hold(self, config: McpServer, credentials: Credentials) -> None:
        try:
            async with AsyncExitStack() as stack:
                server = await _transport(stack, config, credentials)
                # A change that was made must not be reported as failed for its result's shape.
                client = Client(server, cache=None, validate_tool_results=False)
                self._client.set_result(await stack.enter_async_context(client))
                await self._closing.wait()
        except Exception as error:
            if not self._client.done():
                self._client.set_exception(error)


async def _transport(stack: AsyncExitStack, config: McpServer, credentials: Credentials) -> Any:
    if config.command:
        # The SDK adds PATH, HOME and a few such variables, and none that holds a key.
        program = StdioServerParameters(
            command=config.command, args=list(config.args), env=credentials.env, cwd=config.cwd
        )
        return stdio_client(program, stack.enter_context(_pipe_to_log(config.command)))
    http = httpx2.AsyncClient(headers=credentials.headers, timeout=httpx2.Timeout(30, read=None))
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


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, TimeoutError):
        return "it did not answer in time."
    return hide_passwords(str(error) or type(error).__name__).rstrip(".") + "."
