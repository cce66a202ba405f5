"""Puts a task's request to the person who is following it."""

from typing import Any

import typer

from shunter.client import Client, ShunterError
from shunter.runtime.errors import SetupError
from shunter_schemas import ApprovalView

from .approval import approver, described, parse_arguments
from .output import say


def put_to_user(client: Client, id: str, *, attended: bool) -> None:
    if (approval := client.approval(id)).state != "pending":
        return
    say("\n".join(described(approval)))
    if not attended:
        say(_how_to_answer(approval))
    while attended:
        try:
            client.decide(id, **_ask(approval), approver=approver())
            return
        except SetupError as error:
            say(str(error))
        except ShunterError as error:
            if error.status not in (409, 422):
                raise
            say(str(error))
            attended = error.status == 422
        except typer.Abort:
            raise KeyboardInterrupt from None


def _how_to_answer(approval: ApprovalView) -> str:
    if approval.action_type == "question":
        return f'Waiting. To answer: shunter approval answer {approval.id} "…"'
    return (
        f"Waiting. To answer: shunter approval approve {approval.id}\n"
        f'                or: shunter approval reject {approval.id} --reason "…"'
    )


def _ask(approval: ApprovalView) -> dict[str, Any]:
    if approval.action_type == "question":
        answer = _prompt("Your answer (none declines)")
        return {"decision": "approve", "answer": answer} if answer else {"decision": "reject"}
    choices = {"y": "yes", "n": "no", "e": "edit the arguments"}
    if approval.action_type != "cloud_spend":
        choices["s"] = "say what to change"
    if approval.action_type not in ("cloud_spend", "unknown_outcome"):
        choices["a"] = "allow this tool for the task"
    question = ", ".join(f"[{word[0]}]{word[1:]}" for word in choices.values())
    # There is no default: a stray Enter, typed while the task ran, must not approve anything.
    while (choice := (_prompt(question) or "").lower()) not in (*choices, "yes", "no"):
        pass
    match choice[0]:
        case "n":
            return {"decision": "reject", "reason": _prompt("Why (optional)")}
        case "s":
            return {"decision": "edit", "instruction": _prompt("What should change") or ""}
        case "e":
            return {"decision": "edit", "arguments": _edited(approval.details["arguments"])}
    return {"decision": "approve", "for_task": choice == "a"}


def _edited(arguments: dict[str, Any]) -> dict[str, Any]:
    changes = _prompt('The arguments to change, as {"name": "new value"}')
    return arguments | parse_arguments(changes or "")


def _prompt(question: str) -> str | None:
    typed: str = typer.prompt(question, default="", show_default=False, err=True)
    return typed.strip() or None
