"""Shows the configured tools as a task would get them, and as the policy would judge them."""

import sys
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from functools import partial
from typing import Any, NoReturn

import structlog

from shunter.approval.policy import assess
from shunter.base.errors import SetupError, suggest
from shunter.bus.subjects import LaneId
from shunter.config.root import DEFAULT_CLIENT, Config
from shunter.config.secrets import Secrets, hide_passwords
from shunter.executor.tools.base import Caller, Tool
from shunter.executor.tools.outside.sources import Sources
from shunter_schemas import Model, Risk, ToolAction

from .folder import Folder


class ListedTool(Model):
    name: str
    risk: Risk
    action_type: str | None
    description: str


async def list_configured_tools(
    config: Config, project: str | None
) -> tuple[list[ListedTool], list[str]]:
    """The tools, and what is wrong."""
    if missing := config.missing_tool_secrets():
        raise SetupError("\n".join(missing))
    if project is not None and project not in config.projects:
        raise SetupError(f'There is no project "{project}". {suggest(project, config.projects)}')
    path = config.projects[project].path if project else None
    structlog.configure(processors=[partial(_show_stderr, Secrets.of(config))])
    async with AsyncExitStack() as resources:
        sources = Sources(config, resources, cache=None)
        tools, problems = await sources.all(
            Caller(LaneId(DEFAULT_CLIENT, "_", "_"), project, path and path.resolve())
        )
        for source in config.tool_sources.values():  # For the warnings of other clients' servers.
            if source.clients and DEFAULT_CLIENT not in source.clients:
                await sources.all(Caller(LaneId(source.clients[0], "_", "_"), project, path))
        problems += sources.warnings()
    allowed = config.projects[project].tools if project else ("*",)
    return [_judged(tool) for tool in tools if tool.matches(allowed)], problems


async def sign_in(
    config: Config, name: str, client: str | None, say: Callable[[str], None]
) -> None:
    from mcp.client.oauth import OAuthError

    from shunter.executor.tools.outside.oauth import auth_for

    async def show(url: str) -> None:
        say(f"Open this address in a browser: {url}")

    able = {key: server for key, server in config.mcp.items() if server.oauth}
    if (server := able.get(name)) is None:
        fix = suggest(name, able) if able else f"Add a table [mcp.{name}.oauth]."
        raise SetupError(f'No MCP server "{name}" uses OAuth. {fix}')
    if client and client not in server.per_client:
        raise SetupError(
            f"For an account of its own, add a table [mcp.{name}.per_client.{client}]."
        )
    Folder().create()
    try:
        await auth_for(server, client, show).authorize()
    except OAuthError as error:
        raise SetupError(f"The sign-in failed: {error}") from None


def _judged(tool: Tool) -> ListedTool:
    verdict = assess(ToolAction(tool=tool.spec, traits=tool.traits, arguments={}))
    return ListedTool(
        name=tool.name,
        risk=verdict.risk,
        action_type=None if tool.traits.safe else verdict.action_type,
        description=tool.spec.summary,
    )


def _show_stderr(secrets: Secrets, _: object, __: str, entry: Mapping[str, Any]) -> NoReturn:
    """Print a server's stderr, which may say why it fails. Other problems are returned."""
    if entry["event"] == "mcp.stderr":
        print(hide_passwords(secrets.redact(entry["text"])), file=sys.stderr)
    raise structlog.DropEvent
