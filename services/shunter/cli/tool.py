"""`shunter tool …`"""

from typing import Annotated

import typer

from shunter.view.text import one_line

from .output import AsJson, group, say, show_items, show_table

app = group("See the tools that the config gives.")


@app.callback()
def _group() -> None:
    """Keeps `list` a verb, though it is the only one."""


@app.command("list")
def list_tools(
    project: Annotated[str | None, typer.Option(help="As this project's tasks get them.")] = None,
    as_json: AsJson = False,
) -> None:
    """Connect to each MCP server, and list its tools and the HTTP tools, each with its risk."""
    import asyncio

    from shunter.config.loading import load_config
    from shunter.local.tool_listing import list_configured_tools

    tools, problems = asyncio.run(list_configured_tools(config := load_config(), project))
    if as_json:
        show_items(tool.model_dump_json() for tool in tools)
    else:
        rows = ((t.name, t.risk, t.action_type, one_line(t.description)) for t in tools)
        show_table(["NAME", "RISK", "TYPE", "DESCRIPTION"], rows)
    if config.projects and project is None:
        say("Tools that need a project are listed only with --project.")
    for problem in problems:
        say(problem)
    raise typer.Exit(1 if problems else 0)
