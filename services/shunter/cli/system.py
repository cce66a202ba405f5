"""`shunter up`, `reload`, `web`, `worker`, `status` and `doctor`"""

import json
import signal
from contextlib import suppress
from enum import StrEnum
from queue import SimpleQueue
from typing import TYPE_CHECKING, Annotated

import typer

from shunter.local import WORKERS

from . import session
from .output import AsJson, say, show, show_fields, show_items, show_table

if TYPE_CHECKING:
    Worker = str
else:
    Worker = StrEnum("Worker", WORKERS)


def _port(help: str) -> object:
    return typer.Option(min=1, max=65535, help=help)


def up(
    port: Annotated[int | None, _port("The gateway's port. [default: a free one]")] = None,
    without: Annotated[
        list[Worker] | None, typer.Option(help="Leave out a worker. May be repeated.")
    ] = None,
    link: Annotated[bool, typer.Option(help="Print a link that signs a browser in.")] = True,
) -> None:
    """Run a whole system: private servers, every worker and the gateway."""
    from shunter.base.cancellation import terminal_is_gone
    from shunter.local.folder import Folder
    from shunter.local.system import system

    session.interrupt_on_signals()
    folder, hangups = Folder(), SimpleQueue[int]()

    def hang_up(number: int, _: object) -> None:
        if terminal_is_gone():
            raise KeyboardInterrupt
        hangups.put(number)

    signal.signal(signal.SIGHUP, hang_up)
    with (
        suppress(KeyboardInterrupt),
        system(
            folder, session.terminal(), port=port, without=without or (), lasting=True, forks=True
        ) as local,
    ):
        token, running = folder.path / "admin-token", local.running
        say(f"Shunter is up{f' at {url}' if (url := running.status.url) else ''}. Ctrl-C stops it.")
        if token.exists() and token.read_text() == running.defaults["admin_token"]:
            say(f"The token for HTTP is in {token}.")
        say(f"Logs are in {folder.logs}.")
        if url and link:
            _offer_link(url, running.defaults["admin_token"])
        try:
            while hangups.get():
                local.reload()
        finally:
            say("Stopping, once the open calls to models have ended. Ctrl-C stops at once.")


def reload() -> None:
    """Apply a changed config file to every worker. A wrong one changes nothing."""
    from shunter.local.access import request_reload

    request_reload()
    say("Every worker has the new config.")


def _offer_link(url: str, token: str) -> None:
    from shunter.client import Client, ShunterError

    with suppress(ShunterError), Client(url, token, patience=5) as client:
        say(f"Open the pages: {client.sign_in_link()}")
    say("A link works once, within an hour. `shunter web` prints another.")


def web(as_json: AsJson = False) -> None:
    """Print a link that signs one browser in to the pages."""
    with session.client(start=False) as client:
        link = client.sign_in_link()
    show(json.dumps({"url": link}) if as_json else link)


def worker(
    name: Worker,
    port: Annotated[int | None, _port("For HTTP and health routes. [default: a free one]")] = None,
    generation: Annotated[int | None, typer.Option(hidden=True)] = None,
    health_port: Annotated[int | None, typer.Option(hidden=True)] = None,
) -> None:
    """Run one replica of a worker, or the gateway. SIGHUP has it load its config again."""
    from shunter.local.workers import Launch, run_worker

    run_worker(Launch(str(name), port, generation, health_port))


def status(as_json: AsJson = False) -> None:
    """Show the running system's addresses and processes."""
    from shunter.config.secrets import hide_passwords
    from shunter.local.access import not_running, wait_until_started
    from shunter.local.folder import Folder

    folder = Folder()
    if (running := wait_until_started(folder)) is None:
        raise not_running(folder)
    if as_json:
        print(running.status.model_dump_json())
        return
    urls = running.status.model_dump(exclude={"processes"}, exclude_none=True)
    show_fields(**{name: hide_passwords(url) for name, url in urls.items()})
    show("")
    show_table(["PROCESS", "PID"], ((p.name, p.pid) for p in running.status.processes))


def doctor(
    apparmor_profile: Annotated[
        bool, typer.Option("--apparmor-profile", help="Only print the profile for the sandbox.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Check the set-up, and say how to fix what is wrong. Exits with 1 on a problem."""
    import asyncio

    from shunter.local.doctor import Check, checks

    if apparmor_profile:
        from shunter.local.agents import profile_for_the_sandbox

        print(profile_for_the_sandbox(say), end="")
        return

    async def gather() -> list[Check]:
        return [check async for check in checks()]

    results = asyncio.run(gather())
    if as_json:
        show_items(check.model_dump_json() for check in results)
    else:
        show_table(["RESULT", "CHECK", ""], ((c.result, c.name, c.detail) for c in results))
    raise typer.Exit(1 if any(check.result == "problem" for check in results) else 0)
