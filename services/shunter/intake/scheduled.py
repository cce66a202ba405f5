"""The task that a schedule submits, when it is due or on request."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from shunter.prompting.prompts import Prompts
from shunter_schemas import Schedule, Submission


def submission_of(prompts: Prompts, schedule: Schedule, time: datetime) -> Submission:
    """Its id names the time, so that one occurrence is one task."""
    notes = [prompts.text("untrusted").strip()] if schedule.is_untrusted else []
    if schedule.last_at:
        last = schedule.last_at.astimezone(ZoneInfo(schedule.timezone))
        notes.append(f"This task runs on a schedule. It last ran at {last:%Y-%m-%d %H:%M:%S %z}.")
    own = {"text", "project", "priority", "metadata", "deadline", "max_cost_usd"}
    return Submission(
        **schedule.model_dump(include=own),
        task_id=f"{schedule.id}-{time.astimezone(UTC):%Y%m%dT%H%M%SZ}",
        untrusted=schedule.is_untrusted,
        context="\n\n".join(notes) or None,
    )
