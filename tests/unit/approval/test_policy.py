from decimal import Decimal

import pytest

from shunter.approval.policy import assess, grant_for, must_ask
from shunter_schemas import (
    PLAN,
    Proposed,
    SpendAction,
    TaskSettings,
    ToolAction,
    ToolSpec,
    Traits,
)

WRITES = {"read_only": False, "destructive": False}
EVERYTHING = TaskSettings().require_approval


def use(name, arguments=None, **traits):
    tool = ToolSpec(name=name, description="", parameters={})
    return ToolAction(tool=tool, traits=Traits(**traits), arguments=arguments or {})


def asks(action, require=EVERYTHING, **grants):
    proposed = Proposed(
        reply_to=PLAN, action=action, require_approval=require, timeout_seconds=None
    )
    return must_ask(proposed, {grant_for(use(name)): risk for name, risk in grants.items()})


@pytest.mark.parametrize(
    ("name", "action_type", "risk", "reversible"),
    [
        ("jira__jira_delete_issue", "delete", "critical", False),
        ("db__wipe__all", "delete", "critical", False),
        ("wiki__removePage", "delete", "critical", False),
        ("jira__jira_transition_issue", "ticket_transition", "medium", True),
        ("mail__send", "email_send", "medium", False),
        ("office__sendEmail", "email_send", "medium", False),
        ("git__git_push", "git_push", "medium", False),
        ("phone__push_notice", "external_write", "medium", True),
        ("git__git_commit", "code_change", "medium", True),
        ("files__write_file", "code_change", "medium", True),
        ("jira__jira_add_comment", "external_write", "medium", True),
        ("trash__empty_dropdown", "external_write", "medium", True),
    ],
)
def test_a_write_gets_its_type_and_risk(name, action_type, risk, reversible):
    verdict = assess(use(name, **WRITES))
    assert (verdict.action_type, verdict.risk, verdict.reversible) == (
        action_type,
        risk,
        reversible,
    )
    assert asks(use(name, **WRITES))


def test_a_read_is_safe_whatever_its_name():
    assert assess(read := use("mail__list_deleted_or_remove", read_only=True)).risk == "safe"
    assert not asks(read)


@pytest.mark.parametrize(("count", "risk"), [(5, "medium"), (6, "high")])
@pytest.mark.parametrize("nested", [False, True])
def test_a_change_to_more_than_five_files_is_high(count, risk, nested):
    files = [{"path": f"{n}.py", "content": "x"} if nested else f"{n}.py" for n in range(count)]
    verdict = assess(use("git__add", {"repo_path": "/r", "files": [*files, files[0]]}, **WRITES))
    assert verdict.risk == risk
    assert f"Files ({count}): 0.py, 1.py" in verdict.impact


def test_a_tool_that_says_nothing_is_high_and_no_guess_at_its_type_waives_it():
    silent = use("files__write_file")
    assert (assess(silent).risk, assess(silent).reversible) == ("high", False)
    assert asks(silent, require=("external_write",))
    assert not asks(use("files__write_file", **WRITES), require=("external_write",))


def test_the_config_outranks_the_servers_hints():
    assert not asks(use("kb__ingest", read_only=False, destructive=True, risk="safe"))
    assert asks(use("hr__salaries", read_only=True, risk="high"))
    assert asks(use("mail__peek", read_only=True, action_type="email_send"))
    assert assess(use("cache__delete", risk="medium", reversible=True)).model_dump(
        include={"risk", "reversible"}
    ) == {"risk": "medium", "reversible": True}


def test_a_grant_covers_its_own_tool_up_to_its_risk():
    few, many = (use("add", {"files": list("abcdefg"[:n])}, **WRITES) for n in (1, 7))
    assert (asks(few, add="medium"), asks(many, add="medium")) == (False, True)
    assert asks(few, other="critical")


def test_an_unknown_outcome_is_asked_about_whatever_was_waived():
    again = use("kb__ingest", risk="safe").model_copy(update={"unknown_outcome": "Lost."})
    assert asks(again, require=(), kb__ingest="critical")
    assert (assess(again).action_type, assess(again).risk) == ("unknown_outcome", "medium")


@pytest.mark.parametrize(
    ("reserve", "allowance", "risk"), [("0.2", 1, "medium"), ("0.201", 1.01, "high")]
)
def test_spending_over_a_dollar_is_high(reserve, allowance, risk):
    usd = Decimal(reserve)
    verdict = assess(
        SpendAction(model="m", cost_usd=usd, reserve_usd=usd, over_budget=True, allowed_usd=0)
    )
    assert (verdict.risk, verdict.details["arguments"]) == (risk, {"allowance_usd": allowance})
