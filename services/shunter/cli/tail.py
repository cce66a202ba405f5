"""`shunter tail`"""

from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Annotated

import typer

from . import session
from .output import AsJson, local_time, show


def tail(
    task: Annotated[str | None, typer.Option(help="Only this task, from its beginning.")] = None,
    type: Annotated[list[str] | None, typer.Option(help="Only these, as in 'llm.*'.")] = None,
    all_clients: Annotated[bool, typer.Option("--all-clients", help="Every client's.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print events as they happen, until Ctrl-C. llm.delta is left out unless --type takes it."""
    from shunter.view.summaries import summary_of
    from shunter_schemas import LlmDelta

    def wanted(name: str) -> bool:
        return any(fnmatchcase(name, each) for each in type) if type else name != LlmDelta.type

    with session.client(start=False) as client, suppress(KeyboardInterrupt):
        for seq, event in client.events(task) if task else client.follow(all_clients=all_clients):
            if not wanted(event.type):
                continue
            if as_json:
                print(event.model_dump_json(), flush=True)
            else:
                whose = f"{event.client}/" if all_clients else ""
                place = f"{local_time(event.time)}  {seq}  {whose}{event.subject}/{event.lane}"
                show(f"{place}  {event.type}  {summary_of(event.data)}".rstrip())
