"""`shunter backup` and `shunter restore`"""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from . import session
from .output import AsJson, local_time, show, show_table

if TYPE_CHECKING:
    from shunter.config.root import Config


def backup(
    folder: Annotated[Path, typer.Argument(help="A new folder for the backup.")],
    as_json: AsJson = False,
) -> None:
    """Save all that the system has stored. It may be running."""
    import asyncio

    from shunter.backup import save
    from shunter.base.errors import SetupError
    from shunter.config.loading import load_config
    from shunter.local.access import wait_until_started
    from shunter.local.folder import Folder
    from shunter.local.nats_users import user_files

    session.interrupt_on_signals()
    if load_config().nats_url is None and not (data := Folder()).exists:
        raise SetupError(f"No system has run in {data.path}. Set SHUNTER_DATA_DIR.")
    with ExitStack() as stack:
        running = wait_until_started(Folder())
        config = running.config.load() if running else stack.enter_context(_servers_alone())
        _log_warnings(config)
        manifest = asyncio.run(save(config, folder, user_files(Folder())))
    show(manifest.model_dump_json() if as_json else f"The backup is in {folder}.")


def restore(
    folder: Annotated[Path, typer.Argument(help="What `shunter backup` wrote.")],
    as_json: AsJson = False,
) -> None:
    """Load a backup into servers, or a data folder, on which no worker has run."""
    import asyncio

    from shunter.backup import files_in, load, manifest_in
    from shunter.local.folder import Folder
    from shunter.local.nats_users import restore_users

    manifest, files, users = manifest_in(folder), files_in(folder), list[str]()

    def restore_files() -> None:
        if files:
            Folder().create()
        users.extend(restore_users(Folder(), files))

    with _servers_alone() as config:
        _log_warnings(config)
        restored = asyncio.run(load(config, folder, restore_files))
    if as_json:
        whole = manifest.model_dump(mode="json") | restored.model_dump(mode="json")
        print(json.dumps(whole | {"nats_users": users}))
        return
    show(f"The state of {local_time(manifest.time)} is restored. Start the workers.")
    if count := restored.open_tasks:
        show(f"Open tasks: {count}. Their writes may have run since, so each asks with a warning.")
    if restored.keys:
        show("These keys work again. If one was revoked since, use `shunter key revoke ID`:")
        show_table(["ID", "NAME", "FOR"], ((k.id, k.name, k.client) for k in restored.keys))
    if users:
        show(f"These clients have their NATS users again: {', '.join(users)}.")


def _log_warnings(config: "Config") -> None:
    from shunter.hosting.logs import set_up_logging

    set_up_logging(config.model_copy(update={"log_level": "warning"}), "backup")


@contextmanager
def _servers_alone() -> Iterator["Config"]:
    from shunter.base.errors import SetupError
    from shunter.config.loading import load_config
    from shunter.local import WORKERS
    from shunter.local.folder import Folder
    from shunter.local.system import AlreadyRunning, system

    session.interrupt_on_signals()
    if (config := load_config()).nats_url and config.postgres_url:
        yield config
        return
    try:
        with system(Folder(), session.terminal(), without=WORKERS, read_only=True) as local:
            yield local.running.config.load()
    except AlreadyRunning:
        raise SetupError(f"A system is running in {Folder().path}. Stop it first.") from None
