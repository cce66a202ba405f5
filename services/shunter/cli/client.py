"""`shunter client …`"""

import json
import os
from typing import TYPE_CHECKING, Annotated

import typer

from shunter.base.errors import SetupError

from . import session
from .output import AsJson, group, local_time, say, show, show_items, show_table

if TYPE_CHECKING:
    from shunter_schemas import ClientView

app = group("Add, disable and remove clients, and give them access to the bus.")
Approve = Annotated[bool, typer.Option("--approve", help="It may answer approvals too.")]


@app.command()
def add(name: str, as_json: AsJson = False) -> None:
    """Add a client. `shunter key add` then gives it a key."""
    with session.client(read_only=True, create=True) as shunter:
        _show(shunter.add_client(name), as_json)


@app.command("list")
def list_clients(as_json: AsJson = False) -> None:
    """List the clients."""
    with session.client(read_only=True, create=True) as shunter:
        clients = shunter.clients()
    if as_json:
        show_items(client.model_dump_json() for client in clients)
        return
    rows = ((c.name, _state(c), local_time(c.created_at)) for c in clients)
    show_table(["NAME", "STATE", "ADDED"], rows)


@app.command()
def disable(name: str, as_json: AsJson = False) -> None:
    """Stop its keys and its new tasks, and revoke its `nats-url`. Its data stays."""
    from shunter.local import nats_users
    from shunter.local.folder import Folder

    with session.client(read_only=True) as shunter:
        client = shunter.disable_client(name)
        if not os.environ.get("SHUNTER_URL") and nats_users.revoke(Folder(), name):
            say("Its NATS user is revoked.")
    _show(client, as_json)


@app.command()
def enable(name: str, as_json: AsJson = False) -> None:
    """Let a disabled client, and its keys, work again."""
    with session.client(read_only=True) as shunter:
        _show(shunter.enable_client(name), as_json)


@app.command()
def remove(
    name: str,
    yes: Annotated[bool, typer.Option("--yes", help="Don't ask.")] = False,
    as_json: AsJson = False,
) -> None:
    """Erase a disabled client, with its keys, tasks, conversations and result branches."""
    from shunter.local import nats_users
    from shunter.local.folder import Folder

    if not yes and not session.attended():
        raise SetupError(f'This erases all the data of "{name}". Add --yes.')
    if not yes:
        typer.confirm(f'Erase all the data of "{name}"?', abort=True, err=True)
    with session.client(read_only=True) as shunter:
        client = shunter.remove_client(name)
        if not os.environ.get("SHUNTER_URL"):
            nats_users.revoke(Folder(), name)
    show(client.model_dump_json() if as_json else f"Client {name} is removed.")


@app.command("nats-url")
def nats_url(
    name: str,
    revoke: Annotated[bool, typer.Option("--revoke", help="End that user.")] = False,
    approve: Approve = False,
    as_json: AsJson = False,
) -> None:
    """Print a user of the private NATS server, who submits for this client and hears its events."""
    from shunter.base.errors import suggest
    from shunter.local import nats_users
    from shunter.local.folder import Folder

    if os.environ.get("SHUNTER_URL"):
        raise SetupError("This works on the system's own machine, without SHUNTER_URL.")
    with session.client(read_only=True) as shunter:
        if name not in (known := [c.name for c in shunter.clients() if c.enabled or revoke]):
            raise SetupError(f'There is no enabled client "{name}". {suggest(name, known)}')
        if revoke and not nats_users.revoke(Folder(), name):
            raise SetupError(f'Client "{name}" has no NATS user.')
        url = None if revoke else nats_users.grant(Folder(), name, approve=approve)
    show(json.dumps({"nats_url": url}) if as_json else url or f"The user of {name} is revoked.")


@app.command("nats-config")
def nats_config(names: list[str], approve: Approve = False, as_json: AsJson = False) -> None:
    """Print the accounts for a NATS server of your own: Shunter's, and one for each client."""
    from shunter.local.accounts import accounts_for
    from shunter_schemas import check_id

    try:
        config = accounts_for([check_id(name) for name in names], approve=approve)
    except ValueError as error:
        raise SetupError(f"{error}.") from None
    show(json.dumps({"config": config}) if as_json else config.rstrip())


def _state(client: "ClientView") -> str:
    return "enabled" if client.enabled else "disabled"


def _show(client: "ClientView", as_json: bool) -> None:
    show(client.model_dump_json() if as_json else f"Client {client.name} is {_state(client)}.")
