"""`shunter dead-letter …`"""

from itertools import islice

from shunter.view.text import one_line

from . import session
from .following import follow
from .output import AsJson, Limit, group, local_time, show, show_fields, show_items, show_table

app = group("Messages that kept failing their handler, and were set aside.")


@app.command("list")
def list_letters(limit: Limit = 20, as_json: AsJson = False) -> None:
    """List dead letters, newest first."""
    with session.client(read_only=True) as client:
        letters = list(islice(client.dead_letters(), limit))
    if as_json:
        show_items(each.model_dump_json() for each in letters)
        return
    rows = (
        (d.id, local_time(d.time), d.task, d.letter.queue, one_line(d.letter.failure.message, 100))
        for d in letters
    )
    show_table(["ID", "TIME", "TASK", "QUEUE", "ERROR"], rows)


@app.command("show")
def show_letter(id: int, as_json: AsJson = False) -> None:
    """Show the message, and where its handler failed."""
    with session.client(read_only=True) as client:
        dead = client.dead_letter(id)
    if as_json:
        print(dead.model_dump_json())
        return
    letter = dead.letter
    show_fields(
        time=local_time(dead.time),
        task=dead.task,
        queue=letter.queue,
        subject=letter.subject,
        error=letter.failure.message,
    )
    show(f"\n{letter.traceback}\n{letter.payload}")


@app.command()
def redrive(id: int, as_json: AsJson = False) -> None:
    """Go on with the task that it ended, as a fork, and follow that. Twice is once."""
    with session.client() as client:
        follow(client, client.redrive(id), as_json)
