"""The settings as people are shown them: in groups, each with a label and a control."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, get_args

from shunter.config.models import TIERS
from shunter.config.root import CloudPolicy, Preference
from shunter_schemas import ActionType
from shunter_schemas.settings import Consent


class Control(NamedTuple):
    key: str
    label: str
    kind: Literal["number", "text", "choice", "switch", "set"]
    help: str = ""
    choices: Sequence[str] = ()


class Group(NamedTuple):
    id: str
    title: str
    controls: list[Control]


def groups(models: Sequence[str], agents: Iterable[str]) -> list[Group]:
    return [
        Group("routing", "Model routing", [*_ROUTING, *(_tier(tier, models) for tier in TIERS)]),
        Group("budget", "Budget", _BUDGET),
        Group("risk", "Risky actions", _RISK),
        Group("limits", "Orchestrator limits", _LIMITS),
        Group("coding", "Coding agents", _CODING),
        *(Group(f"agent-{name}", f"Agent {name}", _agent(name)) for name in agents),
    ]


_PREFERENCES = get_args(Preference)
_ROUTING = [
    Control(
        "model_preference",
        "Preference",
        "choice",
        "With economy, all calls stay local.",
        _PREFERENCES,
    ),
    Control(
        "cloud",
        "Use of the cloud",
        "choice",
        "With ask, a task asks before routing sends its text to a cloud model.",
        get_args(CloudPolicy),
    ),
    Control(
        "cloud_consent",
        "Standing answer about the cloud",
        "choice",
        "For this project; or, on a client, for its tasks without one.",
        get_args(Consent),
    ),
    Control("escalate_after_failures", "Local failures before the cloud", "number", "In one task."),
    Control(
        "max_local_context",
        "Largest local prompt",
        "number",
        "In tokens. A longer one needs the cloud.",
    ),
]
_BUDGET = [
    Control(
        "monthly_budget_usd",
        "Monthly budget, $",
        "number",
        "For each client. A project's is a share of that.",
    ),
    Control("approval_threshold_usd", "Ask above, $", "number", "What one call may cost unasked."),
    Control(
        "auto_reject_threshold_usd", "Refuse in the background above, $", "number", "For one call."
    ),
]
_RISK = [
    Control("require_approval", "Ask a person before", "set", choices=get_args(ActionType)),
    Control(
        "background_approval_timeout",
        "A background task waits for",
        "text",
        "Then the action is rejected. As in 90s, 1h30m or 2d.",
    ),
]
_LIMITS = [
    Control("max_goals", "Goals in a plan", "number"),
    Control("max_iterations_per_goal", "Turns of a goal's tool loop", "number"),
    Control("review_complex_goals", "Review complex goals", "switch"),
    Control("history_messages", "Messages before a summary", "number"),
    Control("language", "Language of answers", "text", "With auto, it is the request's own."),
    Control("log_call_text", "Log the text of API calls", "switch"),
]
_CODING = [
    Control(
        "coding_preference",
        "Preference for agents",
        "choice",
        "Unset, it is that for models.",
        _PREFERENCES,
    ),
    Control("max_coding_jobs", "Jobs at once", "number"),
]


def _tier(tier: str, models: Sequence[str]) -> Control:
    return Control(f"tiers.{tier}", f"Tier {tier}", "choice", choices=models)


def _agent(name: str) -> list[Control]:
    controls = [
        Control("enabled", "Enabled", "switch"),
        Control("max_instances", "Slots", "number"),
        Control("priority", "Priority", "number", "The lowest is tried first."),
        Control("model", "Model", "text", "A model or a tier; or its own provider's name for one."),
        Control("paid_model", "Paid model", "text"),
        Control("deadline", "Deadline", "text", "As in 30m."),
    ]
    return [control._replace(key=f"agents.{name}.{control.key}") for control in controls]
