"""Follows a task on the terminal."""

from typing import TYPE_CHECKING, NoReturn

import typer

from . import session
from .output import say

if TYPE_CHECKING:
    from shunter.client import Client


def follow(client: "Client", id: str, as_json: bool, *, own: bool = True) -> NoReturn:
    """Exits with 0 only if the task completes. Ctrl-C cancels it, if it is this command's `own`."""
    from shunter_schemas import ApprovalRequested

    from .inline_approval import put_to_user
    from .progress import Progress

    progress = Progress(show_answer=not as_json)
    try:
        for _, event in client.events(id):
            progress.on(event)
            if isinstance(event.data, ApprovalRequested):
                put_to_user(client, event.data.id, attended=session.attended())
    except (KeyboardInterrupt, BrokenPipeError):
        if not own:
            say("\nThe task goes on.")
            raise
        say("\nCancelling the task.")
        client.cancel(id)
        if doubt := client.wait(id).error:
            say(doubt)
        raise
    task = client.task(id)
    if as_json:
        print(task.model_dump_json(), flush=True)
    raise typer.Exit(0 if task.state == "completed" else 1)
