"""`shunter task replay`"""

import sys
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shunter.base.errors import SetupError
from shunter.view.text import dollars

from . import session
from .output import AsJson, show, show_items, show_table

if TYPE_CHECKING:
    from shunter.replay.timeline import TimelineEntry
    from shunter_schemas import Envelope

Patterns = list[str] | None


def replay(
    task: Annotated[str, typer.Argument(help="A task's id; or an exported file, as in ./bug.")],
    verify: Annotated[
        bool, typer.Option("--verify", help="Compare with today's decisions and prompts.")
    ] = False,
    lane: Annotated[Patterns, typer.Option(help="Only these lanes, as in g1 or 'g1*'.")] = None,
    type: Annotated[Patterns, typer.Option(help="Only these events, as in 'llm.*'.")] = None,
    as_json: AsJson = False,
) -> None:
    """Print a task's timeline. With --verify, exit with 1 if it would go otherwise today."""
    from shunter.replay.timeline import timeline
    from shunter_schemas import TaskView

    if verify and (lane or type):
        raise SetupError("--verify checks the whole task. Leave out --lane and --type.")
    events, seqs = _recorded(task)
    if verify:
        raise typer.Exit(0 if _verified(events, as_json) else 1)
    moments = [m for m in timeline(events, seqs) if _among(m.lane, lane) and _among(m.type, type)]
    if as_json:
        show_items(moment.model_dump_json() for moment in moments)
        return
    header = ["SEQ", "SECONDS", "EVENT", "TYPE", "CAUSE", "TOKENS", "COST", "WHAT"]
    show_table(header, map(_row, moments))
    view = TaskView(id=events[0].subject)
    for event in events:
        view = view.after(event)
    seconds = (events[-1].time - events[0].time).total_seconds()
    show(f"\nTask {view.id} is {view.state}, after {seconds:.1f} s. Cost: {dollars(view.cost_usd)}")


def _recorded(task: str) -> tuple[list["Envelope"], list[int]]:
    from shunter.replay.exports import read_export

    if task == "-":
        return read_export("The input", sys.stdin.buffer.read()), []
    if "." in task or "/" in task:  # No id has one.
        try:
            return read_export(task, Path(task).read_bytes()), []
        except OSError as error:
            raise SetupError(f"Can't read {task}: {error.strerror}.") from None
    with session.client(read_only=True) as client:
        history = list(client.history(task))
    return [event for _, event in history], [seq for seq, _ in history]


def _verified(events: list["Envelope"], as_json: bool) -> bool:
    from shunter.config.loading import load_config
    from shunter.prompting.prompt_files import load_prompts
    from shunter.replay.verify import verify

    config = load_config()
    verdict = verify(events, load_prompts(config.prompts_dir), config.tuning)
    if as_json:
        print(verdict.model_dump_json())
    elif found := verdict.divergence:
        show(
            f"After {verdict.checked} decisions, {found.id} ({found.type}) diverges:\n{found.diff}"
        )
    else:
        show(f"All {verdict.checked} decisions are the same today.")
    return verdict.divergence is None


def _among(name: str, patterns: Patterns) -> bool:
    return not patterns or any(fnmatchcase(name, pattern) for pattern in patterns)


def _row(moment: "TimelineEntry") -> tuple[object, ...]:
    counted = moment.prompt_tokens is not None
    return (
        moment.seq,
        f"{moment.seconds:.3f}",
        "│ " * moment.depth + moment.id,
        moment.type,
        moment.caused_by or "",
        f"{moment.prompt_tokens}+{moment.completion_tokens}" if counted else "",
        dollars(moment.cost_usd) if moment.cost_usd else "",
        moment.summary,
    )
