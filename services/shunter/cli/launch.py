"""`shunter launch`"""

import os
import shutil
from enum import StrEnum
from typing import Annotated

import typer

from shunter.base.errors import SetupError

from . import session
from .output import say


class Tool(StrEnum):
    claude = "claude"
    codex = "codex"
    opencode = "opencode"


def launch(
    tool: Tool,
    arguments: Annotated[
        list[str] | None, typer.Argument(help="For the tool. Put -- before them.")
    ] = None,
    model: Annotated[str, typer.Option(help="A model or a tier.")] = "local_standard",
    context: Annotated[
        int | None,
        typer.Option(min=1, max=2**31 - 1, help="For Ollama's models. [default: the model's own]"),
    ] = None,
) -> None:
    """Start a coding tool on one of Shunter's models, with a key of its own."""
    from shunter.coding.agents.assignment import Endpoint
    from shunter.local import coding_tools
    from shunter.local.folder import Folder

    if (program := shutil.which(tool)) is None:
        raise SetupError(f"There is no program {tool} on PATH. Install it first.")
    with session.client(start=False) as client:
        running = Folder().running()
        url = (os.environ.get("SHUNTER_URL") or str(running and running.status.url)).rstrip("/")
        token = coding_tools.token_for(
            tool,
            url,
            os.environ.get("SHUNTER_CLIENT"),
            lambda: client.add_key(tool.value, roles=["submit"]).token,
        )
    say(f"Loading {model}, to find its context.")
    real = coding_tools.context_of(url, token, model, context)
    if real is None:
        say("Its context is unknown, so the tool may overfill it. Set the model's `context`.")
    elif real < coding_tools.LEAST_CONTEXT:
        say(
            f"Its context is {real}, and {tool} needs about {coding_tools.LEAST_CONTEXT}. For "
            "Ollama, ask for more with --context. Start another server with a larger one."
        )
    start = coding_tools.TOOLS[tool](Endpoint(url, token, real, coding_tools.MOST_OUTPUT), model)
    # The tool's model can run commands, so it gets no other token of Shunter's.
    env = {name: value for name, value in os.environ.items() if not name.startswith("SHUNTER_")}
    os.execve(program, [program, *start.arguments, *(arguments or ())], env | start.env)
