"""An MCP server's tools. Clients with the same secrets share a connection."""

import asyncio
import json
from functools import partial
from urllib.parse import urlsplit

from mcp import types

from shunter.base.json_schema import inlined
from shunter.base.text import sanitise
from shunter.config.tools import McpServer, ToolRule
from shunter_schemas import Artifact, Json, ToolSpec, Traits

from ..tools import Result, ToolError
from .connection import Connection
from .declared import DeclaredTool, qualified, trusted_read_only, with_rule

_PATIENCE_AFTER_FAILURE = 3


class Server:
    def __init__(self, name: str, config: McpServer) -> None:
        self._name = name
        self._config = config
        self._connections: dict[str | None, Connection] = {}

    async def declared(self, client: str, *, patient: bool, fresh: bool) -> list[DeclaredTool]:
        """Raises ToolError. Unless `patient`, a server that is known to fail gets little time."""
        key = client if client in self._config.per_client else None
        if key not in self._connections:
            credentials = self._config.credentials(client)
            self._connections[key] = Connection(self._name, self._config, credentials)
        connection = self._connections[key]
        limit = _PATIENCE_AFTER_FAILURE if connection.failing and not patient else None
        try:
            async with asyncio.timeout(limit):
                return [self._declare(connection, t) for t in await connection.tools(fresh=fresh)]
        except TimeoutError:
            raise ToolError(f'The MCP server "{self._name}" is still unavailable.') from None

    def warnings(self) -> list[str]:
        return [text for connection in self._connections.values() for text in connection.warnings]

    async def close(self) -> None:
        await asyncio.gather(*(connection.close() for connection in self._connections.values()))

    def _declare(self, connection: Connection, tool: types.Tool) -> DeclaredTool:
        hints = tool.annotations or types.ToolAnnotations()
        rule = self._config.tools.get(tool.name, ToolRule())
        reads = trusted_read_only(tool.name, hints.read_only_hint, hints.destructive_hint)
        traits = Traits(read_only=reads, destructive=hints.destructive_hint)
        where = f" at {urlsplit(self._config.url).hostname}" if self._config.url else ""
        repeatable = with_rule(traits, rule).reads and rule.idempotent is not False
        return DeclaredTool(
            ToolSpec(
                name=qualified(self._name, tool.name),
                description=(tool.description or tool.title or "").strip(),
                parameters=inlined(tool.input_schema),
            ),
            hints=traits,
            target=f'It goes to the MCP server "{self._name}"{where}.',
            address=self._config.model_dump(mode="json", include={"command", "args", "cwd", "url"}),
            rule=rule,
            timeout=self._config.timeout,
            cache=self._config.cache,
            send=partial(_send, connection, tool.name, repeatable),
        )


async def _send(connection: Connection, tool: str, repeatable: bool, arguments: Json) -> Result:
    reply = await connection.call(tool, arguments, repeatable=repeatable)
    text = "\n".join(map(_as_text, reply.content))
    if not text and reply.structured_content is not None:
        text = json.dumps(reply.structured_content, ensure_ascii=False)
    if reply.is_error:
        raise ToolError(text or "The tool failed, and gave no reason.")
    documents = (
        Artifact(kind="document", name=link.title or link.name, url=str(link.uri), tool=tool)
        for link in reply.content
        if isinstance(link, types.ResourceLink)
    )
    return Result(text=sanitise(text) or "Done, with no output.", artifacts=tuple(documents))


def _as_text(block: types.ContentBlock) -> str:
    match block:
        case types.TextContent():
            return block.text
        case types.ResourceLink():
            return f"{block.title or block.name}: {block.uri}"
        case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
            return resource.text
    return f"[Content of the type {block.type}, which can't be shown.]"
