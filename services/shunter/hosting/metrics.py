"""Each process's Prometheus metrics.

An event is counted by the replica whose append won, so a sum over all replicas is exact. A label
holds a word of Shunter's or a name from the config, and never anything that a client chose.
"""

from collections.abc import Iterable
from typing import SupportsFloat, get_args

from prometheus_client import Counter, Histogram

from shunter.bus.log import Log
from shunter.config.root import Config
from shunter.engine.metrics import DEAD_LETTERS, SECONDS
from shunter_schemas import (
    ApprovalDecided,
    ApprovalRequested,
    AttemptReport,
    Charge,
    CodingReport,
    DeadLetter,
    Envelope,
    Event,
    Priority,
    TaskClosed,
    TaskRejected,
    TaskSubmitted,
)

PRIORITIES = get_args(Priority)

_TASKS = Counter("shunter_tasks", "Tasks that were submitted, rejected or closed.", ["event"])
_APPROVALS = Counter("shunter_approvals", "Requests to a person, and their answers.", ["event"])
_CALLS = Counter("shunter_model_attempts", "Attempts at model calls.", ["model", "outcome"])
_CALL_TIME = Histogram(
    "shunter_model_attempt_seconds", "How long an attempt took.", ["model"], buckets=SECONDS
)
_TOKENS = Counter("shunter_tokens", "Tokens, as the servers report them.", ["model", "type"])
_JOBS = Counter("shunter_coding_attempts", "Attempts at coding jobs.", ["agent", "outcome"])
_COST = Counter(
    "shunter_cost_usd", "Dollars spent on a model, or billed for an agent.", ["kind", "name"]
)


class CountedLog(Log):
    """A log that counts the events that this process stores."""

    async def append(self, envelope: Envelope, after: int) -> int:
        seq = await super().append(envelope, after)
        count(envelope.data)
        return seq


def count(event: Event) -> None:
    match event:
        case Charge(attempt=0):
            pass  # Nothing ran: it was refused, or a fork took its result from the record.
        case AttemptReport(model=str(model)):
            _CALLS.labels(model, _outcome(event)).inc()
            _COST.labels("model", model).inc(_amount(event.cost_usd))
            if event.duration_ms is not None:
                _CALL_TIME.labels(model).observe(event.duration_ms / 1000)
            if usage := event.response.usage:
                _TOKENS.labels(model, "input").inc(_amount(usage.prompt_tokens))
                _TOKENS.labels(model, "output").inc(_amount(usage.completion_tokens))
                _TOKENS.labels(model, "cached").inc(_amount(usage.cached_tokens))
        case CodingReport(agent=str(agent)):
            _JOBS.labels(agent, _outcome(event)).inc()
            _COST.labels("agent", agent).inc(_amount(event.cost_usd))
        case TaskSubmitted() | TaskRejected() | TaskClosed():
            _TASKS.labels(event.type.removeprefix("task.")).inc()
        case ApprovalRequested():
            _APPROVALS.labels("request").inc()
        case ApprovalDecided():
            _APPROVALS.labels(event.decision).inc()
        case DeadLetter():
            DEAD_LETTERS.labels(event.queue).inc()


def start_at_zero(worker: str, config: Config) -> None:
    """Export what this worker will count. Prometheus sees no rise in a series that starts at 1."""
    _zero(_TASKS, _TASK_EVENTS.get(worker, ()))
    if worker == "approval":
        _zero(_APPROVALS, ("request", "approve", "reject", "edit", "cancel"))
    for model in config.models if worker == "llm" else ():
        _zero(_TOKENS, ("input", "output", "cached"), model)
        _zero(_CALLS, ("success", "request_failed"), model)
        _COST.labels("model", model)
        _CALL_TIME.labels(model)
    for agent in config.coding.agents if worker == "coding" else ():
        _zero(_JOBS, ("success", "agent_failed"), agent)
        _COST.labels("agent", agent)


_TASK_EVENTS = {
    "gateway": ("submitted",),
    "triage": ("submitted", "rejected"),
    "planner": ("completed", "failed", "cancelled"),
}


def _zero(counter: Counter, last_labels: Iterable[str], *first_labels: str) -> None:
    for label in last_labels:
        counter.labels(*first_labels, label)


def _outcome(report: Event) -> str:
    return failure.kind if (failure := getattr(report, "failure", None)) else "success"


def _amount(reported: SupportsFloat | None) -> float:
    """A server may report anything, and a counter refuses to go down."""
    return max(float(reported or 0), 0)
