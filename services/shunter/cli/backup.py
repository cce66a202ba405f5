"""`shunter backup` and `shunter restore`"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from . import session
from .output import AsJson, local_time, show

if TYPE_CHECKING:
    from shunter.runtime.config import Config


def backup(
    folder: Annotated[Path, typer.Argument(help="A new folder for the backup.")],
    as_json: AsJson = False,
) -> None:
    """Save all that the system has stored. Its workers must be stopped."""
    import asyncio

    from shunter.backup import save
    from shunter.local.folder import Folder
    from shunter.runtime.config_file import load_config
    from shunter.runtime.errors import SetupError

    if load_config().nats_url is None and not (data := Folder()).exists:
        raise SetupError(f"No system has run in {data.path}. Set SHUNTER_DATA_DIR.")
    with _servers_alone() as config:
        manifest = asyncio.run(save(config, folder))
    show(manifest.model_dump_json() if as_json else f"The backup is in {folder}.")


def restore(
    folder: Annotated[Path, typer.Argument(help="What `shunter backup` wrote.")],
    as_json: AsJson = False,
) -> None:
    """Load a backup into servers, or a data folder, on which no worker has run."""
    import asyncio

    from shunter.backup import load, manifest_in

    manifest = manifest_in(folder)
    with _servers_alone() as config:
        asyncio.run(load(config, folder))
    done = f"The state of {local_time(manifest.time)} is restored. Start the workers."
    show(manifest.model_dump_json() if as_json else done)


@contextmanager
def _servers_alone() -> Iterator["Config"]:
    from shunter.local import WORKERS
    from shunter.local.folder import Folder
    from shunter.local.system import AlreadyRunning, system
    from shunter.runtime.config_file import load_config
    from shunter.runtime.errors import SetupError

    session.interrupt_on_signals()
    if (config := load_config()).nats_url and config.postgres_url:
        yield config
        return
    try:
        with system(Folder(), session.terminal(), without=WORKERS, read_only=True) as running:
            yield load_config(running.defaults)
    except AlreadyRunning:
        raise SetupError(f"A system is running in {Folder().path}. Stop it first.") from None
