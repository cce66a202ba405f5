"""`shunter project …`"""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shunter.base.errors import SetupError

from . import session
from .here import tried_check
from .output import AsJson, group, local_time, say, show, show_items, show_table

if TYPE_CHECKING:
    from shunter_schemas import Json, ProjectView

app = group("Add and remove projects, with no restart.")


@app.command()
def add(
    name: str,
    path: Annotated[str | None, typer.Option(help="A folder on the workers' machines.")] = None,
    url: Annotated[str | None, typer.Option(help="Or a remote repository.")] = None,
    client: Annotated[list[str] | None, typer.Option(help="Who may use it; repeatable.")] = None,
    verify: Annotated[str | None, typer.Option(help="The command that a change must pass.")] = None,
    setup: Annotated[str | None, typer.Option(help="The command that installs it.")] = None,
    trial: Annotated[bool, typer.Option(help="Propose a check, and try it.")] = True,
    base_branch: Annotated[str | None, typer.Option(help="The branch to start from.")] = None,
    credential_env: Annotated[
        str | None, typer.Option(help="The workers' variable with its token: …GIT_TOKEN.")
    ] = None,
    more: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Any other key, in JSON or as text."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Add a project, or replace one that was added."""
    if path and not os.environ.get("SHUNTER_URL"):  # The workers are on this machine.
        if not (folder := Path(path).expanduser().absolute()).is_dir():
            raise SetupError(f"There is no folder at {folder}. Correct --path.")
        path = str(folder.resolve())
    table: Json = {"path": path, "url": url, "clients": client, "verify": verify}
    table |= {"setup": setup, "base_branch": base_branch, "credential_env": credential_env}
    table |= dict(map(_pair, more or ()))
    with session.client(read_only=True, create=True) as shunter:
        project = shunter.add_project(name, **table)
        is_local = not os.environ.get("SHUNTER_URL")
        if trial and is_local and (check := tried_check(name, table)) != table["verify"]:
            project = shunter.add_project(name, **table | {"verify": check})
            say(f"A change must pass `{check}`. To choose another check, give --verify.")
    show(project.model_dump_json() if as_json else f"Project {name} is for {_clients(project)}.")


@app.command("list")
def list_projects(as_json: AsJson = False) -> None:
    """List the projects of the config file, and those that were added."""
    with session.client(read_only=True, create=True) as shunter:
        projects = shunter.projects()
    if as_json:
        show_items(project.model_dump_json() for project in projects)
        return
    rows = ((p.name, p.source, _clients(p), _origin(p)) for p in projects)
    show_table(["NAME", "FROM", "CLIENTS", "WHERE"], rows)


@app.command()
def remove(name: str, as_json: AsJson = False) -> None:
    """Remove a project that was added. No file is deleted."""
    with session.client(read_only=True) as shunter:
        shunter.remove_project(name)
    show(json.dumps({"deleted": name}) if as_json else f"Project {name} is removed.")


@app.command()
def prune(
    name: str,
    older_than: Annotated[str, typer.Option(help="The age of a branch's last commit.")] = "30d",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list them.")] = False,
    as_json: AsJson = False,
) -> None:
    """Delete old result branches from the project's mirror. Your checkout is not touched."""
    with session.client() as shunter:
        branches = shunter.prune_branches(name, older_than=older_than, dry_run=dry_run)
    if as_json:
        show_items(branch.model_dump_json() for branch in branches)
        return
    rows = ((b.name, b.commit[:12], local_time(b.committed_at)) for b in branches)
    show_table(["WOULD DELETE" if dry_run else "DELETED", "COMMIT", "MADE"], rows)


def _pair(text: str) -> tuple[str, object]:
    key, equals, value = text.partition("=")
    if not equals:
        raise SetupError(f'--set takes KEY=VALUE, as in network=true, and not "{text}".')
    try:
        return key, json.loads(value)
    except ValueError:
        return key, value


def _clients(project: "ProjectView") -> str | None:
    return ", ".join(project.table["clients"]) if project.table else None


def _origin(project: "ProjectView") -> str | None:
    return (project.table.get("path") or project.table.get("url")) if project.table else None
