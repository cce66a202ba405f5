"""`shunter schedule …`"""

from datetime import UTC, datetime
from typing import Annotated, Any

import typer

from shunter.view.text import one_line

from . import session
from .output import AsJson, group, local_time, show, show_deleted, show_items, show_table

app = group("Have tasks run later, or again and again.")


@app.command()
def add(
    text: Annotated[str, typer.Argument(help="What to do.")],
    at: Annotated[str | None, typer.Option(help="Once, as in 09:00 or 2026-01-31T09:00.")] = None,
    cron: Annotated[str | None, typer.Option(help='As in "0 9 * * mon-fri".')] = None,
    timezone: Annotated[
        str | None, typer.Option(help="As in Europe/Prague. [default: this machine's]")
    ] = None,
    project: Annotated[str | None, typer.Option(help="The tasks' project.")] = None,
    id: Annotated[str | None, typer.Option(help="A name for it.")] = None,
    foreground: Annotated[bool, typer.Option("--foreground", help="High priority.")] = False,
    missed: Annotated[str, typer.Option(help="After an outage, run the latest or all.")] = "latest",
    as_json: AsJson = False,
) -> None:
    """Add a schedule. Its tasks run while `shunter up` does."""
    from shunter.stores.schedules import local_timezone, with_date

    timezone = timezone or local_timezone()
    at = at and with_date(at, timezone, datetime.now(UTC))
    options: dict[str, Any] = {
        "missed": missed,
        "priority": "foreground" if foreground else "background",
    }
    with session.client(read_only=True, create=True) as client:
        schedule = client.schedule(
            text, at=at, cron=cron, timezone=timezone, project=project, id=id, **options
        )
    if as_json:
        print(schedule.model_dump_json())
    else:
        show(f"Schedule {schedule.id} next runs at {local_time(schedule.next_at)}, local time.")


@app.command("list")
def list_schedules(as_json: AsJson = False) -> None:
    """List schedules, with their next occurrences in local time."""
    with session.client(read_only=True) as client:
        schedules = client.schedules()
    if as_json:
        show_items(schedule.model_dump_json() for schedule in schedules)
        return
    rows = (
        (
            s.id,
            f"{s.cron} ({s.timezone})" if s.cron else "once",
            local_time(s.next_at),
            f"refused: {s.last_error}" if s.last_error else s.last_task,
            one_line(s.text),
        )
        for s in schedules
    )
    show_table(["ID", "WHEN", "NEXT", "LAST TASK", "TEXT"], rows)


@app.command()
def run(id: str, as_json: AsJson = False) -> None:
    """Submit a schedule's task now, to a running system. Its next occurrence stays as it is."""
    from shunter_schemas import Submitted

    with session.client(start=False) as client:
        task = client.run_schedule(id)
    show(Submitted(id=task).model_dump_json() if as_json else f"Task {task} has been submitted.")


@app.command()
def delete(id: str, as_json: AsJson = False) -> None:
    """Delete a schedule. Tasks that it has submitted go on."""
    with session.client(read_only=True) as client:
        client.delete_schedule(id)
    show_deleted("Schedule", id, as_json)
