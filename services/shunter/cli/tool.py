"""`shunter tool …`"""

from typing import Annotated

import typer

from shunter.view.text import one_line

from .output import AsJson, group, say, show_items, show_table

app = group("See the tools that the config gives, and sign in to their servers.")


@app.command()
def login(
    server: Annotated[str, typer.Argument(help="An MCP server that has an oauth table.")],
    client: Annotated[str | None, typer.Option(help="A client in its per_client table.")] = None,
) -> None:
    """Sign in to a remote MCP server in a browser of this machine."""
    import asyncio

    from shunter.config.loading import load_config
    from shunter.local.tool_listing import sign_in

    asyncio.run(sign_in(load_config(), server, client, say))
    say(f'Signed in to "{server}".')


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
