"""`shunter init`"""

import json
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from shunter.base.errors import SetupError

from .output import AsJson, show


def init(
    server: Annotated[
        list[str] | None,
        typer.Option(
            metavar="URL",
            help="A model server. May be repeated. [default: OLLAMA_HOST, and ports 8080 and 8000]",
        ),
    ] = None,
    port: Annotated[
        int, typer.Option(min=1, max=65000, help="Where programs without a key reach Shunter.")
    ] = 11434,
    force: Annotated[bool, typer.Option("--force", help="Replace a config that exists.")] = False,
    as_json: AsJson = False,
) -> None:
    """Write a config for this machine's card and model servers, and say what is left to do."""
    from shunter.base.paths import config_file
    from shunter.local.first_config import draft, find_servers

    path = config_file()
    try:
        earlier = path.read_bytes() if path.exists() else b""
        if earlier.strip() and not force:
            raise SetupError(f"{path} exists. Replace it with --force, which keeps a copy.")
        new = draft(find_servers(server or ()), port)
        path.parent.mkdir(parents=True, exist_ok=True)
        if earlier.strip():
            new.found.append(f"An earlier config, which is now {_keep(path, earlier)}.")
        path.write_text(new.text, "utf-8")
    except OSError as error:
        raise SetupError(f"Can't write {path}: {error.strerror}.") from None
    if as_json:
        show(json.dumps({"path": str(path), "found": new.found, "steps": new.steps}))
        return
    show("Found:")
    for line in new.found:
        show(f"  {line}")
    show(f"\nWrote {path}. What is left to do:")
    for number, step in enumerate(new.steps, start=1):
        show(f"{number}. {step}")


def _keep(path: Path, content: bytes) -> str:
    """Only its owner can read the copy, as a config may hold passwords."""
    with tempfile.NamedTemporaryFile(
        dir=path.parent, prefix=f"{path.name}.", suffix=".old", delete=False
    ) as copy:
        copy.write(content)
    return copy.name
