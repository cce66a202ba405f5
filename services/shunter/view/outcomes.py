"""What came of a request, in the words that people use."""

from shunter_schemas import ApprovalDecided, ApprovalView
from shunter_schemas.approvals import DEADLINE


def outcome(approval: ApprovalView) -> str:
    """A word or two."""
    return _word(approval.decision) if approval.decision else approval.state


def decided(decision: ApprovalDecided) -> str:
    """The same with who decided, as a phrase."""
    if decision.decision == "cancel":
        return "withdrawn, as its task stopped"
    if decision.by == DEADLINE and decision.decision == "reject":
        return "rejected, as nobody answered in time"
    return f"{_word(decision)} by {decision.by}"


def _word(decision: ApprovalDecided) -> str:
    is_question = decision.action_type == "question"
    match decision.decision:
        case "approve":
            return "answered" if is_question else "approved"
        case "reject":
            return "declined" if is_question else "rejected"
        case "edit":
            return "sent back" if decision.instruction else "approved with changes"
    return "withdrawn"
