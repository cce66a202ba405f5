"""Output for all commands. Text from users, models and tools can't control the terminal."""

import json
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from shunter.view.text import printable

if TYPE_CHECKING:
    from datetime import datetime

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Limit = Annotated[int, typer.Option(min=1, help="How many to list at most.")]


def group(help: str) -> typer.Typer:
    return typer.Typer(
        help=help,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )


def text_of(argument: str) -> str:
    """The argument; for "-", what stdin holds."""
    return text_in(sys.stdin.buffer.read(), "The input") if argument == "-" else argument


def text_in(data: bytes, name: str) -> str:
    from shunter.base.encoding import decode

    text, encoding = decode(data, name)
    if encoding:
        say(f"{name} is read as {encoding}.")
    return text


def show(text: str, end: str = "\n") -> None:
    """Print a result, to stdout."""
    print(printable(text), end=end, flush=True)


def say(text: str) -> None:
    """Print progress, to stderr."""
    with suppress(OSError):  # A closed terminal must not get in the way of a clean stop.
        print(printable(text), file=sys.stderr, flush=True)


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    cells = [list(header), *(["-" if cell is None else str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        show("  ".join(map(str.ljust, row, widths)).rstrip())


def show_fields(**fields: object) -> None:
    for name, value in fields.items():
        if value is not None:
            show(f"{name + ':':<14} {value}")


def show_items(items: Iterable[str]) -> None:
    """Print JSON documents as a list."""
    print(f'{{"items": [{", ".join(items)}], "next": null}}')


def show_deleted(what: str, id: str | int, as_json: bool) -> None:
    show(json.dumps({"deleted": id}) if as_json else f"{what} {id} is deleted.")


def local_time(time: "datetime | None") -> str | None:
    return time.astimezone().strftime("%Y-%m-%d %H:%M:%S") if time else None
