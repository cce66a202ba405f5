"""Puts a task's request to the person who is following it."""

import os
import select
import sys
import termios
from collections.abc import Callable
from functools import partial
from typing import Any

from shunter.base.errors import SetupError
from shunter.client import Client, ShunterError
from shunter_schemas import ApprovalView
from shunter_schemas.approvals import CLOUD_USE

from .approval import approver, described, merged, parse_arguments
from .output import say

_LONGEST_LINE = 65536
_ABOUT_CLOUD = {
    **dict.fromkeys(("y", "yes"), ("approve", False)),
    **dict.fromkeys(("n", "no"), ("reject", False)),
    **dict.fromkeys(("a", "always"), ("approve", True)),
    **dict.fromkeys(("v", "never"), ("reject", True)),
}


class _AnsweredElsewhere(Exception):
    pass


def put_to_user(client: Client, id: str, *, attended: bool) -> None:
    if (approval := client.approval(id)).state != "pending":
        return
    if attended:  # What was typed while the task ran is no answer to this.
        termios.tcflush(sys.stdin, termios.TCIFLUSH)
    say("\n".join(described(approval)))
    if not attended:
        say(_how_to_answer(approval))
    while attended:
        try:
            client.decide(id, **_ask(approval, partial(_prompt, client, id)), approver=approver())
            return
        except SetupError as error:
            say(str(error))
        except ShunterError as error:
            if error.status not in (409, 422):
                raise
            say(str(error))
            attended = error.status == 422
        except _AnsweredElsewhere:
            say("")
            return


def _how_to_answer(approval: ApprovalView) -> str:
    if approval.action_type == "question":
        return f'Waiting. To answer: shunter approval answer {approval.id} "…"'
    standing = "\nWith --always, the answer stands." if approval.action_type == CLOUD_USE else ""
    return (
        f"Waiting. To answer: shunter approval approve {approval.id}\n"
        f'                or: shunter approval reject {approval.id} --reason "…"{standing}'
    )


def _ask(approval: ApprovalView, prompt: Callable[[str], str | None]) -> dict[str, Any]:
    if approval.action_type == "question":
        answer = prompt("Your answer (none declines)")
        return {"decision": "approve", "answer": answer} if answer else {"decision": "reject"}
    if approval.action_type == CLOUD_USE:
        return _ask_about_cloud(approval, prompt)
    choices = {"y": "yes", "n": "no", "e": "edit the arguments"}
    if approval.action_type != "cloud_spend":
        choices["s"] = "say what to change"
    if approval.action_type not in ("cloud_spend", "unknown_outcome", "memory"):
        choices["a"] = "allow this tool for the task"
    question = ", ".join(f"[{word[0]}]{word[1:]}" for word in choices.values())
    # There is no default, so that a stray Enter approves nothing.
    while (choice := (prompt(question) or "").lower()) not in (*choices, "yes", "no"):
        pass
    match choice[0]:
        case "n":
            return {"decision": "reject", "reason": prompt("Why (optional)")}
        case "s":
            return {"decision": "edit", "instruction": prompt("What should change") or ""}
        case "e":
            changes = parse_arguments(prompt('What to change, as {"name": "new value"}') or "")
            return {"decision": "edit", "arguments": merged(approval.details["arguments"], changes)}
    return {"decision": "approve", "for_task": choice == "a"}


def _ask_about_cloud(approval: ApprovalView, prompt: Callable[[str], str | None]) -> dict[str, Any]:
    scope = (
        f"project {name}" if (name := approval.details["project"]) else "tasks without a project"
    )
    question = f"[y]es, [n]o; or for {scope}: [a]lways, ne[v]er"
    while (choice := _ABOUT_CLOUD.get((prompt(question) or "").lower())) is None:
        pass
    return {"decision": choice[0], "always": choice[1]}


def _prompt(client: Client, id: str, question: str) -> str | None:
    print(f"{question}: ", end="", file=sys.stderr, flush=True)
    while not select.select([sys.stdin], [], [], 1)[0]:
        if client.approval(id).state != "pending":
            raise _AnsweredElsewhere
    # A terminal gives one line for each read. A buffer could keep the next for another request.
    if not (line := os.read(sys.stdin.fileno(), _LONGEST_LINE)):  # Ctrl-D
        raise KeyboardInterrupt
    return line.decode(errors="replace").strip() or None
