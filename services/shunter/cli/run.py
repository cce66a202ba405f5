"""`shunter run`"""

import json
from pathlib import Path
from typing import Annotated

import typer

from shunter.base.errors import SetupError

from . import session
from .following import follow
from .here import project_for
from .output import AsJson, text_of


def run(
    text: Annotated[str, typer.Argument(help="What to do; - reads it from stdin.")],
    project: Annotated[
        str | None, typer.Option(help="A project, or a folder such as . to add as one.")
    ] = None,
    also_read: Annotated[
        list[str] | None, typer.Option(help="A further project to read. May be repeated.")
    ] = None,
    conversation: Annotated[str | None, typer.Option(help="The conversation it is in.")] = None,
    background: Annotated[bool, typer.Option("--background", help="Low priority.")] = False,
    attach: Annotated[
        list[Path] | None,
        typer.Option(exists=True, dir_okay=False, help="A file for it to read. May be repeated."),
    ] = None,
    model: Annotated[str | None, typer.Option(help="The model or tier for all its calls.")] = None,
    detach: Annotated[
        bool, typer.Option("--detach", help="Print the task's id, and don't wait for it.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Submit a task and follow it. With no system running, start one for the task.

    The answer goes to stdout and progress to stderr. Exits with 0 only if the task completed.
    On a terminal it asks for approvals as they come. Ctrl-C cancels the task.
    """
    if not (text := text_of(text)).strip():
        raise SetupError("The task's text is empty.")
    files = {path.name: path.read_bytes() for path in attach or ()}
    if len(files) < len(set(attach or ())):
        raise SetupError("Two of the attached files have the same name. Rename one.")
    with session.client(start=not detach) as client:
        id = client.submit(
            text,
            project=project_for(client, project, conversation),
            also_read=also_read or (),
            conversation=conversation,
            priority="background" if background else None,
            attachments=files,
            model=model,
        )
        if not detach:
            follow(client, id, as_json)
    print(json.dumps({"id": id}) if as_json else id)
