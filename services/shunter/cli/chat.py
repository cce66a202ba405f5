"""`shunter chat`"""

from typing import Annotated

import typer

from shunter.base.errors import SetupError

from . import session
from .output import say


def chat(
    conversation: Annotated[str | None, typer.Option(help="[default: a new one]")] = None,
    project: Annotated[str | None, typer.Option(help="The project that it works on.")] = None,
    model: Annotated[str | None, typer.Option(help="The model or tier for all calls.")] = None,
) -> None:
    """Chat in the terminal, with the goals, the reasoning and approvals in view.

    With no system running, start one for the chat.
    """
    if not session.attended():
        raise SetupError("The chat needs a terminal. For a script, use `shunter run`.")
    import uuid

    from .screen.app import ChatApp

    id = conversation or f"chat-{uuid.uuid4().hex[:12]}"
    with session.client(alone=False) as client:
        app = ChatApp(client.to_async(), id, project, model)
        app.run()
    if app.turns:
        say(f"To go on: shunter chat --conversation {id}")
    raise typer.Exit(app.return_code or 0)
