"""`shunter action …`"""

import json
from typing import TYPE_CHECKING, Annotated, Any

import typer

from shunter.base.errors import SetupError
from shunter.view.text import one_line

from . import session
from .output import AsJson, group, show, show_items, show_table, text_of

if TYPE_CHECKING:
    from shunter_schemas import Json

app = group("List and run named actions.")


@app.command("list")
def list_actions(as_json: AsJson = False) -> None:
    """List the actions, with their variables."""
    with session.client(read_only=True, create=True) as client:
        actions = client.actions()
    if as_json:
        show_items(action.model_dump_json() for action in actions)
        return
    rows = ((a.name, ", ".join(a.variables) or None, one_line(a.description, 80)) for a in actions)
    show_table(["NAME", "VARIABLES", "DESCRIPTION"], rows)


@app.command()
def run(
    name: str,
    input: Annotated[str, typer.Argument(help="Text, or JSON if it takes that; - reads stdin.")],
    var: Annotated[
        list[str] | None, typer.Option(help="NAME=VALUE. A list may be written a,b,c.")
    ] = None,
    project: Annotated[str | None, typer.Option(help="Whose settings and budget apply.")] = None,
    background: Annotated[bool, typer.Option("--background", help="Low priority.")] = False,
    as_json: AsJson = False,
) -> None:
    """Run an action, and print its result. With no system running, start one for it."""
    text, given = text_of(input), dict(map(_pair, var or ()))
    with session.client() as client:
        action = next((each for each in client.actions() if each.name == name), None)
        schemas = action.variables if action else {}
        result = client.action(
            name,
            _typed(text, action.input) if action else text,
            {key: _typed(value, schemas.get(key, {})) for key, value in given.items()},
            project=project,
            priority="background" if background else None,
        )
    if as_json:
        print(json.dumps({"result": result}))
    else:
        show(
            result if isinstance(result, str) else json.dumps(result, indent=2, ensure_ascii=False)
        )


def _pair(option: str) -> tuple[str, str]:
    name, equals, value = option.partition("=")
    if not equals:
        raise SetupError(f'--var "{option}" has no value. Write it as NAME=VALUE.')
    return name, value


def _typed(text: str, schema: "Json") -> Any:
    """A command line has only text. The schema says what that stands for."""
    from shunter.base.text import parse_json

    if schema.get("type") == "array" and not text.lstrip().startswith("["):
        return [_typed(item.strip(), schema.get("items", {})) for item in text.split(",")]
    try:
        return text if schema.get("type") == "string" else parse_json(text)
    except ValueError:
        return text
