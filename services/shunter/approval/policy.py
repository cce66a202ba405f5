"""The risk policy: an action's type and risk, and whether a person must be asked."""

from collections.abc import Mapping
from decimal import ROUND_UP, Decimal
from typing import get_args

from shunter.base.digests import digest
from shunter.base.text import dollars, may_cost, shortened, words_in
from shunter.config.secrets import HIDDEN, is_redacted
from shunter.tool_calls.arguments import describe_call, files_in, host_in
from shunter.tool_calls.names import DELETES
from shunter_schemas import (
    Action,
    ActionType,
    Assessment,
    CloudAction,
    Note,
    Proposed,
    Question,
    Risk,
    SpendAction,
    ToolAction,
)
from shunter_schemas.approvals import CLOUD_USE

MANY_FILES = 5
MUCH_MONEY = Decimal(1)
CALLS_IN_AN_ALLOWANCE = 5

_MAIL = {"mail", "email", "gmail", "smtp"}
_SENDS = {"send", "reply", "forward"}
_CODE = {"git", "commit", "patch", "file", "files", "directory"}
_RESTORED = (
    "A backup has been restored, and this call may have run since that was made. "
    "Check first: it may take effect twice."
)
_MADE_BY_ORIGINAL = "The task that this is a fork of has made this call. It may take effect twice."
_USED_BY_EARLIER_TRY = (
    "An earlier try of this task has already used this tool. Check first: it may take effect twice."
)
_REDACTED = f"The arguments hold {HIDDEN}, which will not become the secret again."
_WIDE_MEMORY = {
    "action_type": "memory",
    "risk": "medium",
    "reversible": True,
    "impact": "Later tasks will be told this, and the words are the model's own.",
}
_FINAL: tuple[ActionType, ...] = ("delete", "email_send", "git_push")
_IMPACT: Mapping[ActionType, str] = {
    "code_change": "It changes files or a repository.",
    "ticket_transition": "It moves a ticket to another state, and may notify its watchers.",
    "email_send": "It sends a message to other people.",
    "delete": "It deletes something.",
    "git_push": "It publishes commits.",
    "external_write": "It changes something outside Shunter.",
    "schedule_create": "It starts tasks later, which nobody may be watching.",
}


def assess(action: Action) -> Assessment:
    match action:
        case ToolAction(wide_memory=True):
            return _tool(action).model_copy(update=_WIDE_MEMORY)
        case ToolAction():
            return _tool(action)
        case SpendAction():
            return _spend(action)
        case CloudAction():
            return _cloud(action)
        case Question() | Note():
            return Assessment(
                action_type=action.kind,
                risk="safe",
                reversible=True,
                description=action.text,
                impact="The goal waits for the answer." if action.kind == "question" else "None.",
                details={action.kind: action.text},
            )


def grant_for(action: ToolAction) -> str:
    """The key of a grant for the rest of a task: the tool, as it is defined now."""
    match action.traits.approved_once:
        case "task":
            return f"{action.traits.action_type} {action.traits.binding}"
        case "host":
            return f"{action.tool.name} {host_in(action.arguments.get('url'))}"
    return f"{action.tool.name} {action.traits.binding}"


def grant_for_edits(action: ToolAction) -> str:
    """The key that `grant_for` gives an edit in the same project."""
    return f"code_change {action.traits.binding}"


def must_ask(proposed: Proposed, grants: Mapping[str, Risk]) -> bool:
    """`grants` are what a person has allowed for the task, each up to a risk."""
    match action := proposed.action:
        case ToolAction(unknown_outcome=None, wide_memory=False) if not _warnings(action):
            verdict = _tool(action)
            # The type of a tool that says nothing is a guess, and a guess waives nothing.
            types = {verdict.action_type, *(["external_write"] if _is_silent(action) else [])}
            needed = {grant_for(action): types}
            if action.traits.also_edits:
                needed[grant_for_edits(action)] = {"code_change"}
            return any(
                riskier(verdict.risk, grants.get(grant, "safe"))
                and (action.used_by_earlier_try or not kinds.isdisjoint(proposed.require_approval))
                for grant, kinds in needed.items()
            )
    return True


def fingerprint(action: ToolAction) -> str:
    """The same for the same call, also if it spells a default out."""
    properties = action.tool.parameters.get("properties", {})
    defaults = {
        k: v["default"] for k, v in properties.items() if isinstance(v, dict) and "default" in v
    }
    return digest(action.tool.name, defaults | action.arguments)


def riskier(one: Risk, other: Risk) -> bool:
    return get_args(Risk).index(one) > get_args(Risk).index(other)


def allowance_for(spend: SpendAction) -> Decimal:
    """Enough for a tool loop to go on for a while without asking again; or for one job."""
    times = CALLS_IN_AN_ALLOWANCE if spend.spender == "call" else 1
    return (spend.reserve_usd * times).quantize(Decimal("0.01"), ROUND_UP)


def _tool(action: ToolAction) -> Assessment:
    traits, kind, preview = action.traits, _type_of(action), action.preview
    files = preview.files if preview else files_in(action.arguments)
    call = shortened(describe_call(action.tool.name, action.arguments), 300)
    impact = [] if traits.harmless else [_IMPACT[kind]]
    if files:
        impact.append(f"Files ({len(files)}): {shortened(', '.join(files), 300)}.")
    if _is_silent(action):
        impact = ["The tool says nothing about its effects, so it may do anything.", *impact[1:]]
    if traits.target:
        impact.append(traits.target)
    if action.used_by_earlier_try:
        impact.insert(0, _USED_BY_EARLIER_TRY)
    impact = [*_warnings(action), *impact]
    if action.unknown_outcome:
        impact = [action.unknown_outcome, "Check first: it may take effect twice.", *impact]
    undoable = traits.destructive is False and kind not in _FINAL
    return Assessment(
        action_type="unknown_outcome" if action.unknown_outcome else kind,
        risk=_risk_of(action, kind, len(files)),
        reversible=undoable if traits.reversible is None else traits.reversible,
        description=f"Run {call} again?" if action.unknown_outcome else f"Run {call}",
        impact=" ".join(impact),
        details={
            "tool": action.tool.name,
            "about": action.tool.description,
            "arguments": action.arguments,
            **({"diff": preview.diff} if preview else {}),
        },
    )


def _type_of(action: ToolAction) -> ActionType:
    if declared := action.traits.action_type:
        return declared
    server, _, tool = action.tool.name.partition("__")
    words = _words(tool or server)
    if words & DELETES:
        return "delete"
    if "transition" in words:
        return "ticket_transition"
    if "push" in words and (words | _words(server)) & {*_CODE, "github", "gitlab"}:
        return "git_push"
    if words & _SENDS and (words | _words(server)) & _MAIL:
        return "email_send"
    return "code_change" if words & _CODE else "external_write"


def _risk_of(action: ToolAction, kind: ActionType, files: int) -> Risk:
    if action.traits.safe:
        return "medium" if action.unknown_outcome else "safe"
    if declared := action.traits.risk:
        return declared
    if kind == "delete":
        return "critical"
    return "high" if files > MANY_FILES or _is_silent(action) else "medium"


def _warnings(action: ToolAction) -> list[str]:
    """The reasons to ask about this call, whatever has been waived or allowed."""
    warnings = {
        _RESTORED: action.restored,
        _MADE_BY_ORIGINAL: action.made_by_original,
        "The tool's definition or target has changed since it was allowed.": action.changed,
        f"This very call was {action.earlier} earlier in the task.": action.earlier,
        _REDACTED: is_redacted(action.arguments),
    }
    return [warning for warning, applies in warnings.items() if applies]


def _is_silent(action: ToolAction) -> bool:
    said = action.traits.model_dump(include={"read_only", "destructive", "action_type", "risk"})
    return all(value is None for value in said.values())


def _words(name: str) -> set[str]:
    return set(words_in(name))


def _spend(spend: SpendAction) -> Assessment:
    allowance = allowance_for(spend)
    why = "The budget doesn't cover it." if spend.over_budget else "That is above the threshold."
    return Assessment(
        action_type="cloud_spend",
        risk="high" if allowance > MUCH_MONEY else "medium",
        reversible=False,
        description=f"{may_cost(spend.spender, spend.model, spend.cost_usd)}. {why}",
        impact=f"The task may spend up to {dollars(allowance)} on top of the monthly budget.",
        details={
            "model": spend.model,
            "cost_usd": float(spend.cost_usd),
            "arguments": {"allowance_usd": float(allowance)},
        },
    )


def _cloud(cloud: CloudAction) -> Assessment:
    whom = "coding agent" if cloud.spender == "job" else "model"
    read = f', and what it reads of project "{cloud.project}",' if cloud.project else ""
    return Assessment(
        action_type=CLOUD_USE,
        risk="medium",
        reversible=False,
        description=f'Use the cloud {whom} "{cloud.model}" for this task? {cloud.reason}',
        impact=f"The task's text{read} leaves your machines. If you reject this, it stays local.",
        details=cloud.model_dump(include={"model", "reason", "project"}),
    )
