"""Checks a person's answer against the request, and words it as a decision."""

from decimal import ROUND_UP, Decimal

from shunter.base.json_schema import argument_error, violations
from shunter_schemas import (
    Answer,
    ApprovalDecided,
    ApprovalRequested,
    CloudAction,
    Json,
    Question,
    SpendAction,
    ToolAction,
)

from . import policy

_ADMIN = "admin"


class InvalidAnswer(Exception):
    """The request stays open."""


def decision(request: ApprovalRequested, answer: Answer) -> ApprovalDecided:
    action = request.proposed.action
    if answer.answer is not None and not isinstance(action, Question):
        raise InvalidAnswer("This is no question, so it takes no answer. Give a decision alone.")
    if answer.for_task and not (isinstance(action, ToolAction) and not action.unknown_outcome):
        raise InvalidAnswer("for_task goes with a tool's first request to run.")
    if answer.always and not isinstance(action, CloudAction):
        raise InvalidAnswer("always goes with a request to use the cloud.")
    runs = answer.decision != "reject" and answer.instruction is None
    granted: Json = {}
    match action:
        case Question() if answer.decision == "edit":
            raise InvalidAnswer("A question can't be edited. Give an answer, or reject it.")
        case CloudAction() if answer.decision == "edit":
            raise InvalidAnswer("This request can't be edited. Approve it, or reject it.")
        case SpendAction() if answer.instruction:
            raise InvalidAnswer('Spending takes no instruction. Edit its "allowance_usd".')
        case SpendAction() if runs:
            granted["allowance_usd"] = _allowance(action, answer.arguments)
        case ToolAction() if runs:
            granted["arguments"] = _arguments(action, answer.arguments)
    return ApprovalDecided(
        **answer.model_dump(exclude={"approver", "arguments"}),
        **granted,
        id=request.id,
        action_type=request.action_type,
        by=answer.approver or _ADMIN,
    )


def _arguments(action: ToolAction, edited: Json | None) -> Json:
    if edited is None:
        return action.arguments
    for name in action.traits.overridden(edited):
        raise InvalidAnswer(f'The argument "{name}" is set by the system. Leave it as it is.')
    if problem := argument_error(action.tool, action.traits.own(edited)):
        raise InvalidAnswer(problem)
    return action.traits.completed(edited)


def _allowance(spend: SpendAction, edited: Json | None) -> Decimal:
    if edited is None:
        return policy.allowance_for(spend)
    amount = {"type": "number", "minimum": float(spend.reserve_usd), "maximum": 1e6}
    schema = {
        "properties": {"allowance_usd": amount},
        "required": ["allowance_usd"],
        "additionalProperties": False,
    }
    if problems := violations(schema, edited):
        raise InvalidAnswer(f"The allowance must be a sum that covers this call: {problems}")
    # Events carry money as floats, so sums of allowances must stay short.
    return Decimal(str(edited["allowance_usd"])).quantize(Decimal("0.000001"), ROUND_UP)
