"""`shunter processes`"""

from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from shunter.view.text import one_line

from . import session
from .output import AsJson, local_time, show, show_table

if TYPE_CHECKING:
    from shunter_schemas import Processes


def processes(
    follow: Annotated[
        bool, typer.Option("--follow", help="Print again after each change.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Show each worker's replicas and backlog, the open tasks, and the coding jobs."""
    with session.client(start=False) as client, suppress(KeyboardInterrupt):
        for number, now in enumerate(client.follow_processes() if follow else [client.processes()]):
            if as_json:
                print(now.model_dump_json(), flush=True)
                continue
            if number:
                show("")
            _show(now)


def _show(now: "Processes") -> None:
    workers = (
        (w.name, len(w.replicas), w.backlog, ", ".join(r.id for r in w.replicas) or None)
        for w in now.workers
    )
    show_table(["WORKER", "REPLICAS", "BACKLOG", "PROCESSES"], workers)
    show("")
    if now.tasks:
        tasks = (
            (t.id, t.state, local_time(t.submitted_at), one_line(t.text, 40), _line(t.waiting_for))
            for t in now.tasks
        )
        show_table(["TASK", "STATE", "SUBMITTED", "TEXT", "WAITING FOR"], tasks)
    if (more := now.open_tasks - len(now.tasks)) or not now.tasks:
        show(f"{more:,} more are open." if more else "No task is open.")
    if now.jobs:
        jobs = ((j.task, j.job, j.agent, j.state, j.waiting_for) for j in now.jobs)
        show("")
        show_table(["TASK", "JOB", "AGENT", "STATE", "WAITING FOR"], jobs)
    if now.agents:
        agents = (
            (a.name, f"{a.running}/{a.slots}" + ("" if a.enabled else ", disabled"), a.waiting)
            for a in now.agents
        )
        show("")
        show_table(["AGENT", "SLOTS", "WAITING"], agents)


def _line(text: str | None) -> str | None:
    return text and one_line(text, 100)
