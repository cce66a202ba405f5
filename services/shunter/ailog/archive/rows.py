"""Maps each event to rows. Writing it twice, or out of order, gives the same rows."""

from collections.abc import Iterator
from typing import NamedTuple

from sqlmodel import SQLModel

from shunter_schemas import (
    ApprovalDecided,
    ApprovalRequested,
    AttemptReport,
    Attribution,
    CodingReport,
    DeadLetter,
    Envelope,
    Json,
    LlmStarted,
    TaskSubmitted,
)
from shunter_schemas.views import task_changes

from ..tables import ApprovalRow, AttemptRow, DeadLetterRow, TaskRow


class Write(NamedTuple):
    """Some columns of one row, its key among them."""

    table: type[SQLModel]
    values: Json


def writes_for(seq: int, envelope: Envelope) -> Iterator[Write]:
    client, scope, event = envelope.client, envelope.subject, envelope.data
    if isinstance(event, DeadLetter):
        letter = {"seq": seq, "time": envelope.time, "event": envelope.model_dump_json()}
        yield Write(DeadLetterRow, {"client": client, "scope": scope, **letter})

    if changes := task_changes(envelope):
        if isinstance(event, TaskSubmitted):
            changes |= {"seq": seq, "task_metadata": changes.pop("metadata")}
        else:
            changes["state_seq"] = seq
        yield Write(TaskRow, {"client": client, "id": scope, **changes})

    task = {"client": client, "task": scope}
    if isinstance(event, ApprovalRequested):
        yield Write(ApprovalRow, {**task, "id": event.id, "description": event.description})
    elif isinstance(event, ApprovalDecided):
        yield Write(ApprovalRow, {**task, "id": event.id, "decided": True})

    call = {**task, "call": envelope.lane}
    if isinstance(event, LlmStarted):
        yield Write(AttemptRow, {**call, "id": seq, "time": envelope.time, **_start(event)})
    elif isinstance(event, AttemptReport) and event.attempt:
        yield Write(AttemptRow, call | _end(event))
    elif isinstance(event, CodingReport) and event.cost_usd:
        # Without an id the row counts towards its task's cost, and is no item of the AI log.
        billed = event.model_dump(include={"attempt", "cost_usd", "cost_estimated"})
        yield Write(AttemptRow, call | billed | {"status": "success"})


def _start(event: LlmStarted) -> Json:
    copied = {"attempt", "action", "model", "model_id", "tier", "temperature", "max_output_tokens"}
    return event.model_dump(include={*copied, *Attribution.model_fields}) | {
        "local": not event.cloud if event.agent else None,  # Version 1 has neither field.
        "ignored": list(event.ignored) or None,
        "routing_reason": event.reason,
    }


def _end(report: AttemptReport) -> Json:
    response, failure = report.response, getattr(report, "failure", None)
    counts = ("prompt_tokens", "completion_tokens", "total_tokens")
    usage = response.usage
    cached = usage.cached_tokens if usage else None
    return {
        "attempt": report.attempt,
        "status": "error" if failure else "success",
        "model_version": response.model_version,
        **{count: getattr(usage, count, None) for count in counts},
        "cached_prompt_tokens": cached,
        "new_prompt_tokens": usage.prompt_tokens - cached if usage and cached is not None else None,
        "duration_ms": report.duration_ms,
        "finish_reason": response.finish_reason,
        "error": failure and failure.message,
        "error_kind": failure and failure.kind,
        "cost_usd": report.cost_usd,
        "cost_estimated": report.cost_estimated,
    }
