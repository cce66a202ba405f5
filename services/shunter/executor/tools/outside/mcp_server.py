"""An MCP server's tools. Clients with the same secrets share a connection."""

import asyncio
import json
from functools import partial
from typing import Any, TypeGuard
from urllib.parse import urlsplit

from mcp import types

from shunter.base.json_schema import inlined
from shunter.base.text import parse_json, sanitise
from shunter.config.tools import McpServer, ToolRule
from shunter_schemas import Artifact, Json, ToolSpec, Traits
from shunter_schemas.limits import MAX_IMAGE_BYTES

from ..base import Result, ToolError
from .connection import Connection
from .declared import DeclaredTool, qualified, trusted_read_only, with_rule

_MOST_IMAGES = 4
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


class Server:
    def __init__(self, name: str, config: McpServer, start_wait: float) -> None:
        self._name = name
        self._config = config
        self._start_wait = start_wait
        self._connections: dict[str | None, Connection] = {}

    async def declared(self, client: str, *, patient: bool, fresh: bool) -> list[DeclaredTool]:
        """The tools that the server lists for this client. Raises ToolError."""
        key = client if client in self._config.per_client else None
        if key not in self._connections:
            self._connections[key] = Connection(self._name, self._config, key, self._start_wait)
        connection = self._connections[key]
        listed = await connection.tools(fresh=fresh, patient=patient)
        return [self._declare(connection, tool) for tool in listed]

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
    shown = list(filter(_can_be_shown, reply.content))[:_MOST_IMAGES]
    texts = ["[An image.]" if block in shown else _as_text(block) for block in reply.content]
    if reply.structured_content is not None and not _says(texts, reply.structured_content):
        texts.append(json.dumps(reply.structured_content, ensure_ascii=False))
    text = "\n".join(filter(None, texts))
    if reply.is_error:
        raise ToolError(text or "The tool failed, and gave no reason.")
    documents = (
        Artifact(kind="document", name=link.title or link.name, url=str(link.uri), tool=tool)
        for link in reply.content
        if isinstance(link, types.ResourceLink)
    )
    return Result(
        text=sanitise(text) or "Done, with no output.",
        artifacts=tuple(documents),
        images=tuple(f"data:{image.mime_type};base64,{image.data}" for image in shown),
    )


def _can_be_shown(block: types.ContentBlock) -> TypeGuard[types.ImageContent]:
    known = isinstance(block, types.ImageContent) and block.mime_type in _IMAGE_TYPES
    return known and len(getattr(block, "data", "")) * 3 // 4 <= MAX_IMAGE_BYTES


def _says(texts: list[str], data: Any) -> bool:
    """Whether the text is the data already. Python's SDK wraps a value that is no object."""

    def parsed(text: str) -> Any:
        try:
            return parse_json(text)
        except ValueError:
            return text

    values = list(map(parsed, texts))
    only = next(iter(data.values())) if isinstance(data, dict) and len(data) == 1 else data
    return data in values or only in (values, texts, *values, *texts)


def _as_text(block: types.ContentBlock) -> str:
    match block:
        case types.TextContent():
            return block.text
        case types.ResourceLink():
            return f"{block.title or block.name}: {block.uri}"
        case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
            return resource.text
    return f"[Content of the type {block.type}, which can't be shown.]"
