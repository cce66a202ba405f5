"""`shunter memory …`"""

from itertools import islice
from typing import Annotated

import typer

from shunter.view.text import one_line

from . import session
from .output import AsJson, Limit, group, local_time, show_deleted, show_items, show_table

app = group("List and delete what agents remember.")


@app.command("list")
def list_memories(
    project: Annotated[str | None, typer.Option(help="Only what this project recalls.")] = None,
    query: Annotated[str | None, typer.Option(help="Only what has one of these words.")] = None,
    limit: Limit = 50,
    as_json: AsJson = False,
) -> None:
    """List lessons and preferences, newest first."""
    with session.client(read_only=True) as client:
        memories = list(islice(client.memories(project=project, query=query), limit))
    if as_json:
        show_items(memory.model_dump_json() for memory in memories)
        return
    rows = ((m.id, local_time(m.time), m.kind, m.project, one_line(m.text, 1000)) for m in memories)
    show_table(["ID", "STORED", "KIND", "PROJECT", "TEXT"], rows)


@app.command()
def delete(id: int, as_json: AsJson = False) -> None:
    """Forget one."""
    with session.client(read_only=True) as client:
        client.delete_memory(id)
    show_deleted("Memory", id, as_json)
