"""`shunter run`"""

from typing import Annotated

import typer

from shunter.base.errors import SetupError

from . import session
from .following import follow
from .output import AsJson, text_of


def run(
    text: Annotated[str, typer.Argument(help="What to do; - reads it from stdin.")],
    project: Annotated[str | None, typer.Option(help="The project that it works on.")] = None,
    conversation: Annotated[str | None, typer.Option(help="The conversation it is in.")] = None,
    background: Annotated[bool, typer.Option("--background", help="Low priority.")] = False,
    as_json: AsJson = False,
) -> None:
    """Submit a task and follow it. With no system running, start one for the task.

    The answer goes to stdout and progress to stderr. Exits with 0 only if the task completed.
    On a terminal it asks for approvals as they come. Ctrl-C cancels the task.
    """
    if not (text := text_of(text)).strip():
        raise SetupError("The task's text is empty.")
    with session.client() as client:
        id = client.submit(
            text,
            project=project,
            conversation=conversation,
            priority="background" if background else None,
        )
        follow(client, id, as_json)
