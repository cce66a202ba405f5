"""`shunter task …`"""

import json
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import typer

from shunter.base.errors import SetupError
from shunter.view.text import dollars, one_line

from . import session
from .following import follow
from .output import (
    AsJson,
    Limit,
    group,
    local_time,
    show,
    show_fields,
    show_items,
    show_table,
    text_of,
)
from .replay import replay

app = group(
    "List, follow, steer and cancel tasks, take their changes, and replay, fork or delete them."
)
app.command()(replay)


@app.command("list")
def list_tasks(
    state: Annotated[str | None, typer.Option(help="Only tasks in this state.")] = None,
    project: Annotated[str | None, typer.Option(help="Only this project's tasks.")] = None,
    conversation: Annotated[str | None, typer.Option(help="Only this conversation's.")] = None,
    query: Annotated[str | None, typer.Option(help="Only those that have these words.")] = None,
    limit: Limit = 20,
    as_json: AsJson = False,
) -> None:
    """List tasks, newest first."""
    filters: dict[str, Any] = {"state": state, "project": project, "conversation": conversation}
    with session.client(read_only=True) as client:
        tasks = list(islice(client.tasks(**filters, query=query), limit))
    if as_json:
        show_items(task.model_dump_json() for task in tasks)
        return
    rows = (
        (t.id, local_time(t.submitted_at), t.state, dollars(t.cost_usd), one_line(t.text))
        for t in tasks
    )
    show_table(["ID", "SUBMITTED", "STATE", "COST", "TEXT"], rows)


@app.command("show")
def show_task(id: str, as_json: AsJson = False) -> None:
    """Show a task's state, its goals and its answer."""
    from shunter.view.outline import outline
    from shunter.view.tracker import TaskTracker

    tracker = TaskTracker(id)
    with session.client(read_only=True) as client:
        task = client.task(id)
        if as_json:
            print(task.model_dump_json())
            return
        for seq, event in client.history(id):
            tracker.add(seq, event)
    show_fields(
        id=task.id,
        state=task.state,
        waiting_for=task.waiting_for,
        project=task.project,
        conversation=task.conversation,
        submitted=local_time(task.submitted_at),
        closed=local_time(task.closed_at),
        cost=dollars(task.cost_usd),
        text=one_line(task.text, 500),
        error=task.error,
        fallback="the answer is the caller's" if task.fallback else None,
    )
    if lines := [f"{'  ' * line.depth}{line.mark} {line.text}" for line in outline(tracker)]:
        show("\n".join(["", *lines]))
    if task.artifacts:
        show("")
        rows = (
            (a["kind"], "changed" if a["changed"] else "found", one_line(a["name"], 100), a["url"])
            for a in task.artifacts
            if a.get("text") is None
        )
        show_table(["ARTIFACT", "WAS", "NAME", "URL"], rows)
        for a in (each for each in task.artifacts if each.get("text") is not None):
            show(f"\nThe {a['kind']} of {a['name']}:\n{a['text'].rstrip()}")
    if task.answer:
        show(f"\n{task.answer}")


@app.command("follow")
def follow_task(id: str, as_json: AsJson = False) -> None:
    """Follow a task from its start, as `run` does. Ctrl-C leaves it running."""
    with session.client(start=False) as client:
        client.task(id)
        follow(client, id, as_json, own=False)


@app.command()
def steer(
    id: str,
    text: Annotated[str, typer.Argument(help="What to tell it; - reads it from stdin.")],
    as_json: AsJson = False,
) -> None:
    """Tell a running task more. It hears it at its next step."""
    with session.client(start=False) as client:
        client.steer(id, text_of(text))
    show(json.dumps({"steered": id}) if as_json else f"Task {id} hears it at its next step.")


@app.command()
def diff(id: str, as_json: AsJson = False) -> None:
    """Print what a task has changed in its project."""
    diffs = _artifacts(id, "diff")
    if as_json:
        show_items(map(json.dumps, diffs))
        return
    for each in diffs:
        show(each["text"], end="")


@app.command()
def apply(id: str, as_json: AsJson = False) -> None:
    """Stage a task's change in the checkout that you are in. Nothing is committed."""
    from shunter.repository.checkout import stage

    names = []
    for branch in _artifacts(id, "branch"):
        if branch["url"]:
            stage(Path.cwd(), branch["url"], branch["name"], branch.get("commit"))
            names.append(branch["name"])
    if not names:
        raise SetupError(f"Task {id} has only pushed a branch of an earlier task.")
    show(
        json.dumps({"staged": names}) if as_json else f"The change of {', '.join(names)} is staged."
    )


def _artifacts(id: str, kind: str) -> list[dict[str, Any]]:
    with session.client(read_only=True) as client:
        task = client.task(id)
    if not (found := [each for each in task.artifacts if each["kind"] == kind]):
        why = "has changed no file" if task.closed_at else "has not ended yet"
        raise SetupError(f"Task {id} {why}.")
    return found


@app.command()
def cancel(id: str, as_json: AsJson = False) -> None:
    """Cancel a task, and wait until it has stopped."""
    with session.client(start=False) as client:
        client.cancel(id)
        task = client.wait(id)
    if as_json:
        print(task.model_dump_json())
    else:
        show(f"Task {task.id} is {task.state}. {task.error or ''}".strip())


@app.command()
def export(id: str, as_json: AsJson = False) -> None:
    """Print a task's lasting events so far: one JSON object a line, or with --json as a list."""
    with session.client(read_only=True) as client:
        events = (event.model_dump_json() for _, event in client.history(id))
        if as_json:
            show_items(events)
        else:
            for event in events:
                print(event)


@app.command()
def fork(
    id: str,
    at: Annotated[int, typer.Option(min=0, help="The last SEQ to reuse, from `task replay`.")],
    model: Annotated[str | None, typer.Option(help="A model or tier for the new calls.")] = None,
    prompt: Annotated[
        list[Path] | None, typer.Option(help="An edited prompt, named as the original: act.md.")
    ] = None,
    text: Annotated[str | None, typer.Option(help="In place of the task's own text.")] = None,
    as_json: AsJson = False,
) -> None:
    """Start a task that reuses this one's results up to an event, and follow it as `run` does."""
    from shunter.prompting import markdown

    prompts = {path.stem: markdown.read(path) for path in prompt or ()}
    with session.client() as client:
        follow(client, client.fork(id, at, model=model, prompts=prompts, text=text), as_json)


@app.command()
def delete(id: str, as_json: AsJson = False) -> None:
    """Erase an ended task for good, with its turn and its memories, and list its copies."""
    with session.client(read_only=True) as client:
        copies = client.delete_task(id)
    if as_json:
        print(json.dumps({"deleted": id, "copies": [copy.model_dump() for copy in copies]}))
        return
    show(f"Task {id} is deleted.")
    if copies:
        show("These may still hold its text, and can be deleted one by one:")
        show_table(["KIND", "NAME"], ((c.kind.replace("_", " "), c.name) for c in copies))
    show("Backups and traces that have it are not reached.")
