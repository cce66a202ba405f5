import os
import pty
import sys
from types import SimpleNamespace

from shunter.cli import inline_approval
from shunter_schemas import ApprovalView

REQUEST = ApprovalView(
    id="t.1",
    task="t",
    state="pending",
    requested_at="2030-01-01T00:00:00Z",
    action_type="git_push",
    risk="medium",
    reversible=False,
    description="Run push_branch()",
    impact="It publishes commits.",
    details={},
)


def test_a_yes_that_was_typed_before_the_request_came_is_dropped(monkeypatch):
    keyboard, terminal = pty.openpty()
    decided = []
    client = SimpleNamespace(
        approval=lambda id: REQUEST, decide=lambda id, **answer: decided.append(answer["decision"])
    )
    os.write(keyboard, b"y\n")
    assert os.read(keyboard, 1) == b"y"  # Its echo shows that the terminal has it.
    monkeypatch.setattr(inline_approval, "say", lambda _: os.write(keyboard, b"n\nNot now.\n"))
    with os.fdopen(terminal) as stdin, os.fdopen(keyboard):
        monkeypatch.setattr(sys, "stdin", stdin)
        inline_approval.put_to_user(client, "t.1", attended=True)
    assert decided == ["reject"]
