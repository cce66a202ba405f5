"""`shunter run`"""

from typing import Annotated

import typer

from shunter.runtime.errors import SetupError

from . import session
from .output import AsJson, say, text_of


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
    from shunter_schemas import ApprovalRequested

    from .asking import put_to_user
    from .progress import Progress

    if not (text := text_of(text)).strip():
        raise SetupError("The task's text is empty.")
    progress = Progress(show_answer=not as_json)
    with session.client() as client:
        id = client.submit(
            text,
            project=project,
            conversation=conversation,
            priority="background" if background else "foreground",
        )
        try:
            for _, event in client.events(id):
                progress.on(event)
                if isinstance(event.data, ApprovalRequested):
                    put_to_user(client, event.data.id, attended=session.attended())
        except (KeyboardInterrupt, BrokenPipeError):
            say("\nCancelling the task.")
            client.cancel(id)
            if doubt := client.wait(id).error:
                say(doubt)
            raise
        task = client.task(id)
        if as_json:
            print(task.model_dump_json(), flush=True)
    raise typer.Exit(0 if task.state == "completed" else 1)
