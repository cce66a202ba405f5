"""`shunter log …`"""

import json
import os
from contextlib import ExitStack
from itertools import islice
from typing import Annotated

import typer

from shunter.base.errors import SetupError
from shunter.view.text import dollars

from . import session
from .output import AsJson, Limit, group, local_time, show, show_fields, show_items, show_table

app = group("Read the AI log, which has a row for every attempt at a model call.")


@app.command("list")
def list_attempts(
    task: Annotated[str | None, typer.Option(help="Only this task's attempts.")] = None,
    status: Annotated[str | None, typer.Option(help="pending, success or error.")] = None,
    caller: Annotated[str | None, typer.Option(help="The name of a key or a listener.")] = None,
    agent: Annotated[str | None, typer.Option(help="Only this agent's attempts.")] = None,
    project: Annotated[str | None, typer.Option(help="Only this project's attempts.")] = None,
    limit: Limit = 100,
    as_json: AsJson = False,
) -> None:
    """List attempts: a task's in order, and otherwise newest first."""
    with session.client(read_only=True) as client:
        found = client.ai_log(task, status=status, caller=caller, agent=agent, project=project)
        items = list(islice(found, limit))
    if as_json:
        show_items(item.model_dump_json() for item in items)
        return
    header = ["ID", "TIME", "TASK", "CALLER", "ACTION", "MODEL", "STATUS", "IN", "CACHED", "NEW"]
    header += ["OUT", "MS", "COST"]
    rows = (
        (
            *(i.id, local_time(i.time), i.task, i.caller, i.action, i.model, i.status),
            *(i.prompt_tokens, i.cached_prompt_tokens, i.new_prompt_tokens),
            *(i.completion_tokens, i.duration_ms, dollars(i.cost_usd)),
        )
        for i in items
    )
    show_table(header, rows)


@app.command("show")
def show_attempt(id: int, as_json: AsJson = False) -> None:
    """Show one attempt, with all that was sent and received."""
    with session.client(read_only=True) as client:
        item = next(client.ai_log(id=id), None)
    if item is None:
        raise SetupError(f"The AI log has no row {id}. See `shunter log list`.")
    if as_json:
        print(item.model_dump_json())
        return
    cached, new = item.cached_prompt_tokens, item.new_prompt_tokens
    parts = "" if cached is None else f" ({cached} cached, {new} new)"
    show_fields(
        time=local_time(item.time),
        **item.model_dump(include={"task", "call", "attempt", "action", "status", "error"}),
        model=f"{item.model} ({item.model_version or item.model_id})",
        **item.model_dump(include={"caller", "agent", "project"}),
        ignored=item.ignored and ", ".join(item.ignored),
        routing=item.routing_reason,
        tokens=item.total_tokens
        and f"{item.prompt_tokens} in{parts}, {item.completion_tokens} out",
        **item.model_dump(include={"temperature", "duration_ms", "finish_reason"}),
        cost=dollars(item.cost_usd) + (" (estimated)" if item.cost_estimated else ""),
    )
    for message in item.request.messages:
        calls = "".join(f"\n{call.name}({call.arguments})" for call in message.tool_calls)
        show(f"\n--- {message.role}\n{message.content}{'[image]' * len(message.images)}{calls}")
    if reply := item.response:
        if reply.reasoning:
            show(f"\n--- reasoning\n{reply.reasoning}")
        show(f"\n--- reply\n{reply.text}")
        for call in reply.tool_calls:
            show(f"{call.name}({call.arguments})")


@app.command()
def rebuild(as_json: AsJson = False) -> None:
    """Write the AI log and the task index anew from the archive. Tasks may go on meanwhile."""
    import asyncio

    from shunter.ailog import tables
    from shunter.ailog.archive import archive
    from shunter.bus.queries import Unavailable
    from shunter.config.loading import load_config
    from shunter.local.folder import Folder
    from shunter.stores.database import Database

    async def events_read(url: str) -> int:
        database = Database(url, tables.MIGRATIONS)
        try:
            return sum([count async for count in archive.rebuild(database)])
        except Unavailable:
            raise SetupError("Can't reach PostgreSQL. Check postgres_url.") from None
        finally:
            await database.close()

    with ExitStack() as local:
        if (url := load_config().postgres_url) is None:
            if os.environ.get("SHUNTER_URL"):
                raise SetupError("This works on the database itself. Set postgres_url.")
            local.enter_context(session.client(read_only=True))
            running = Folder().running()
            url = running.status.postgres_url if running else None
        count = asyncio.run(events_read(str(url)))
    show(json.dumps({"events": count}) if as_json else f"Rebuilt from {count:,} events.")
