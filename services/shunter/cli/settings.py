"""`shunter settings …`"""

import json
from typing import TYPE_CHECKING, Annotated, Any

import typer

from . import session
from .output import AsJson, group, show_items, show_table

if TYPE_CHECKING:
    from shunter_schemas import Setting

app = group("Show and change settings: globally, for a client, or for a project.")

ForClient = Annotated[str | None, typer.Option("--client", help="This client's scope.")]
ForProject = Annotated[str | None, typer.Option("--project", help="This project's scope.")]


@app.command("show")
def show_settings(
    for_client: ForClient = None, project: ForProject = None, as_json: AsJson = False
) -> None:
    """Show every value, and where it comes from."""
    with session.client(read_only=True, create=True) as client:
        _show(client.settings(client=for_client, project=project), as_json)


@app.command("set")
def set_value(
    key: str,
    value: Annotated[str, typer.Argument(help="JSON or plain text; a list may be a,b,c.")],
    for_client: ForClient = None,
    project: ForProject = None,
    as_json: AsJson = False,
) -> None:
    """Override one setting. No restart is needed."""
    from shunter.base.text import parse_json

    try:
        parsed = parse_json(value)
    except ValueError:
        parsed = [name.strip() for name in value.split(",")] if key == "require_approval" else value
    _change(key, parsed, for_client, project, as_json)


@app.command()
def unset(
    key: str, for_client: ForClient = None, project: ForProject = None, as_json: AsJson = False
) -> None:
    """Remove an override."""
    _change(key, None, for_client, project, as_json)


def _change(
    key: str, value: Any, for_client: str | None, project: str | None, as_json: bool
) -> None:
    with session.client(read_only=True, create=True) as client:
        settings = client.change_settings({key: value}, client=for_client, project=project)
    _show([each for each in settings if f"{each.key}.".startswith(f"{key}.")], as_json)


def _show(settings: "list[Setting]", as_json: bool) -> None:
    if as_json:
        show_items(setting.model_dump_json() for setting in settings)
        return
    rows = (
        (s.key, s.source, s.value if isinstance(s.value, str | None) else json.dumps(s.value))
        for s in settings
    )
    show_table(["KEY", "FROM", "VALUE"], rows)
