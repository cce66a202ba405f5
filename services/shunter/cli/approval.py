"""`shunter approval …`"""

import getpass
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any

import typer

from shunter.base.errors import SetupError
from shunter.view.text import exactly, one_line

from . import session
from .output import AsJson, Limit, group, local_time, show, show_items, show_table

if TYPE_CHECKING:
    from shunter_schemas import ApprovalView, Json

app = group("List and answer what waits for a person.")

ForTask = Annotated[bool, typer.Option("--for-task", help="Also for the rest of the task.")]
Always = Annotated[
    bool, typer.Option("--always", help="For the cloud: the answer stands for later tasks too.")
]


@app.command("list")
def list_approvals(
    state: Annotated[str, typer.Option(help="Or approved, rejected, noted, all, …")] = "pending",
    task: Annotated[str | None, typer.Option(help="Only this task's.")] = None,
    limit: Limit = 50,
    as_json: AsJson = False,
) -> None:
    """List the requests that wait, or others."""
    filters: dict[str, Any] = {"state": None if state == "all" else state, "task": task}
    with session.client(read_only=True) as client:
        approvals = list(islice(client.approvals(**filters), limit))
    if as_json:
        show_items(approval.model_dump_json() for approval in approvals)
        return
    rows = (
        (a.id, local_time(a.requested_at), a.state, a.action_type, a.risk, one_line(a.description))
        for a in approvals
    )
    show_table(["ID", "ASKED", "STATE", "TYPE", "RISK", "WHAT"], rows)


@app.command("show")
def show_approval(id: str, as_json: AsJson = False) -> None:
    """Show a request in full, with its exact arguments."""
    with session.client(read_only=True) as client:
        approval = client.approval(id)
    print(approval.model_dump_json()) if as_json else show("\n".join(described(approval)))


@app.command()
def approve(
    id: str, for_task: ForTask = False, always: Always = False, as_json: AsJson = False
) -> None:
    """Let it happen."""
    _decide(id, "approve", as_json, for_task=for_task, always=always)


@app.command()
def reject(
    id: str,
    reason: Annotated[str | None, typer.Option(help="The agent hears it.")] = None,
    always: Always = False,
    as_json: AsJson = False,
) -> None:
    """Don't let it happen."""
    _decide(id, "reject", as_json, reason=reason, always=always)


@app.command()
def edit(
    id: str,
    arguments: Annotated[
        str | None, typer.Option(help="Those to change, as JSON; null removes one.")
    ] = None,
    instruction: Annotated[str | None, typer.Option(help="What to change, in words.")] = None,
    for_task: ForTask = False,
    as_json: AsJson = False,
) -> None:
    """Run it with other arguments, or tell the agent what to change."""
    edited = None if arguments is None else parse_arguments(arguments)
    _decide(id, "edit", as_json, arguments=edited, instruction=instruction, for_task=for_task)


@app.command()
def answer(id: str, text: str, as_json: AsJson = False) -> None:
    """Answer a question."""
    _decide(id, "approve", as_json, answer=text)


def described(approval: "ApprovalView") -> Iterator[str]:
    from shunter.view.outcomes import decided, outcome

    yield f"Approval {approval.id} ({outcome(approval)})"
    if approval.request:
        where = f", in project {approval.project}" if approval.project else ""
        yield f"  For: {one_line(approval.request, 200)}{where}"
    if tool := approval.details.get("tool"):
        again = " again" if approval.action_type == "unknown_outcome" else ""
        yield f"  Run {tool}{again}. {one_line(approval.details.get('about', ''), 300)}"
    else:
        yield f"  {approval.description}"
    yield from _fields(approval, approval.details.get("arguments", {}))
    if approval.action_type not in ("question", "note"):
        undo = "It can be undone." if approval.reversible else "It may not be possible to undo it."
        yield f"  {approval.action_type}, {approval.risk} risk. {approval.impact} {undo}"
    if decision := approval.decision:
        yield f"  It was {decided(decision)}, at {local_time(approval.decided_at)}."
        for words in filter(None, [decision.reason, decision.instruction, decision.answer]):
            yield f"  {words}"
        if approval.state == "edited":
            yield from _fields(approval, decision.arguments or {})
    elif approval.deadline:
        yield f"  Unless it is answered, it is rejected at {local_time(approval.deadline)}."


def _fields(approval: "ApprovalView", arguments: "Json") -> Iterator[str]:
    """Each line of a long value has a bar, so that it can't pass for another field."""
    from shunter.view.arguments import shown

    for label, text, _ in shown(approval, arguments):
        lines = f"\n{text}".replace("\n", "\n      | ") if "\n" in text else f" {text}"
        yield f"    {label}:{lines}"


def parse_arguments(text: str) -> "Json":
    from shunter.base.text import parse_json

    try:
        arguments = parse_json(text)
    except ValueError as error:
        raise SetupError(f"The arguments are not usable JSON: {error}.") from None
    if not isinstance(arguments, dict):
        raise SetupError('The arguments must be a JSON object, such as {"path": "notes.txt"}.')
    return arguments


def merged(target: Any, patch: Any) -> Any:
    """The target after a JSON merge patch (RFC 7386)."""
    if not isinstance(patch, dict):
        return patch
    base = target if isinstance(target, dict) else {}
    whole = base | {key: merged(base.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in whole.items() if patch.get(key, "") is not None}


def approver() -> str | None:
    with suppress(KeyError, OSError):  # A container's user may have no name.
        return getpass.getuser()
    return None


def _decide(id: str, decision: Any, as_json: bool, **options: Any) -> None:
    with session.client(read_only=True) as client:
        if (changes := options.get("arguments")) is not None:
            options["arguments"] = merged(client.approval(id).details.get("arguments"), changes)
        approval = client.decide(id, decision, approver=approver(), **options)
        others = [each.id for each in client.approvals(state="pending", task=approval.task)]
    if as_json:
        print(approval.model_dump_json())
        return
    from shunter.view.outcomes import outcome

    show(f"Approval {approval.id} is {outcome(approval)}.")
    if approval.decision and options.get("arguments") is not None:
        show(f"It runs with: {exactly(approval.decision.arguments)}")
    if others:
        show(f"The task still waits for: {', '.join(others)}.")
