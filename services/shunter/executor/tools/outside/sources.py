"""Every configured MCP server and HTTP tool."""

import asyncio
import re
from collections.abc import Iterable, Sequence
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING

import httpx2
import structlog

from shunter.base.errors import SetupError
from shunter.config.root import Config
from shunter.config.tools import Source
from shunter.stores.redis import redis_client

from ..base import Caller, Tool, ToolError
from . import http
from .cache import Cache
from .declared import DeclaredTool, as_tool, is_unclaimed

if TYPE_CHECKING:
    from .mcp_server import Server

_SAFE_PREFIX = 57  # What a shortened name keeps.


logger = structlog.get_logger()


class Sources:
    def __init__(self, config: Config, resources: AsyncExitStack, cache: Cache | None) -> None:
        self._config = config
        self._cache = cache
        self._left_out: dict[str, str] = {}
        self._servers: dict[str, Server] = {}
        if config.mcp:
            from . import mcp_server  # The SDK takes a second to import.

            self._servers = {
                name: mcp_server.Server(name, each, config.tuning.mcp_start_wait)
                for name, each in config.mcp.items()
            }
            resources.push_async_callback(self._close_servers)
        if config.http_tools:
            self._http = httpx2.AsyncClient()
            resources.push_async_callback(self._http.aclose)

    async def all(
        self, caller: Caller, allowed: Iterable[Sequence[str]] = (), about: str | None = None
    ) -> tuple[list[Tool], list[str]]:
        """The caller's tools, and a sentence for each server whose tools are missing.

        A server is asked only if each list of patterns may allow a tool of it. With `about`, only
        one that is named there is waited for long.
        """
        tools, problems = self.http_tools(caller), []
        listings = (
            self._mcp_tools(name, caller, patient=about is None or name.lower() in about.lower())
            for name in self._servers
            if all(any(_may_match(name, pattern) for pattern in each) for each in allowed)
        )
        for listing in await asyncio.gather(*listings, return_exceptions=True):
            if isinstance(listing, ToolError):
                problems.append(str(listing))
            elif isinstance(listing, BaseException):
                raise listing
            else:
                tools += listing
        return tools, problems

    async def named_like(self, caller: Caller, tool: str) -> list[Tool]:
        """Asks only the server that the name points to. Raises ToolError if that is down."""
        tools = self.http_tools(caller)
        for name in self._servers:
            if tool.startswith(f"{name}__"[:_SAFE_PREFIX]):
                listed = await self._mcp_tools(name, caller, patient=True)
                # A server that died while idle must not look like one that died during a write.
                if any(each.name == tool and not each.traits.reads for each in listed):
                    listed = await self._mcp_tools(name, caller, patient=True, fresh=True)
                tools += listed
        return tools

    def warnings(self) -> list[str]:
        servers = (warning for server in self._servers.values() for warning in server.warnings())
        return [*servers, *self._left_out.values()]

    async def _mcp_tools(
        self, name: str, caller: Caller, *, patient: bool, fresh: bool = False
    ) -> list[Tool]:
        if not (config := self._config.mcp[name]).serves(caller.client, caller.project):
            return []
        declared = await self._servers[name].declared(caller.client, patient=patient, fresh=fresh)
        return self._tools(((each, config) for each in declared), name, caller)

    def http_tools(self, caller: Caller) -> list[Tool]:
        declared = (
            (http.declare(self._http, name, config, caller.client), config)
            for name, config in self._config.http_tools.items()
            if config.serves(caller.client, caller.project)
        )
        return self._tools(declared, http.HTTP, caller)

    def _tools(
        self, declared: Iterable[tuple[DeclaredTool, Source]], name: str, caller: Caller
    ) -> list[Tool]:
        tools = []
        for each, source in declared:
            if is_unclaimed(each, source):
                self._leave_out(each.spec.name)
            elif tool := as_tool(each, name, source, caller, self._cache):
                tools.append(tool)
        return tools

    def _leave_out(self, tool: str) -> None:
        if tool not in self._left_out:
            self._left_out[tool] = warning = (
                f'Tool "{tool}" is left out, as clients share it and it has a "client" argument. '
                'Set fill.client = "{client}" to have Shunter set that, or "" for the model.'
            )
            logger.warning("tool.left_out", warning=warning)

    async def _close_servers(self) -> None:
        await asyncio.gather(*(server.close() for server in self._servers.values()))


def _may_match(server: str, pattern: str) -> bool:
    fixed, own = re.split(r"[*?[]", pattern)[0], f"{server}__"[:_SAFE_PREFIX]
    return fixed.startswith(own) or (own.startswith(fixed) and fixed != pattern)


def open_cache(config: Config, resources: AsyncExitStack) -> Cache | None:
    rules = [rule for server in config.mcp.values() for rule in server.tools.values()]
    servers = any(server.cache for server in config.mcp.values())
    if not (servers or any(rule.cache for rule in (*rules, *config.http_tools.values()))):
        return None
    if config.redis_url is None:
        raise SetupError("The cache of tool results needs Redis. Set redis_url.")
    cache = Cache(redis_client(config.redis_url))
    resources.push_async_callback(cache.close)
    return cache
