"""An event in one line."""

from shunter.base.text import shortened
from shunter.tool_calls.arguments import describe_call
from shunter_schemas import (
    ApprovalDecided,
    ApprovalResolved,
    AttemptReport,
    CodingStarted,
    Event,
    Failure,
    GoalStarted,
    LlmStarted,
    ToolRequested,
)

from .outcomes import decided

# An event is summed up by the first of these that it has.
_TELLING = "description action agent model kind name answer result text reason goal"
_LONGEST_SUMMARY = 100


def summary_of(event: Event) -> str:
    return shortened(" ".join(_summary(event)[:1000].split()), _LONGEST_SUMMARY)


def went_to_cloud(start: LlmStarted | CodingStarted) -> tuple[str, str]:
    """The recipient of the text, and a sentence that names it and the reason."""
    whom = f'model "{start.model}"' if isinstance(start, LlmStarted) else f'agent "{start.agent}"'
    return whom, f"Sent to the cloud, to {whom}. {start.reason}".strip()


def _summary(event: Event) -> str:
    if isinstance(failure := getattr(event, "failure", None), Failure):
        return f"{failure.kind}: {failure.message}"
    match event:
        case ToolRequested():
            return describe_call(event.tool, event.arguments)
        case GoalStarted():
            return event.brief.title
        case LlmStarted():
            return f"{event.action} on {event.model}"
        case ApprovalDecided():
            return decided(event)
        case ApprovalResolved():
            return f"{event.decision}, by {event.by}"
        case AttemptReport():
            calls = (call.name for call in event.response.tool_calls)
            return " ".join([event.response.text, *calls])
    values = (getattr(event, name, None) for name in _TELLING.split())
    return next((value for value in values if isinstance(value, str) and value), "")
