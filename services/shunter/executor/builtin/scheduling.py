"""The tool that schedules a task."""

from datetime import UTC, datetime
from typing import Any

from shunter.runtime.admission import id_from_key
from shunter.runtime.errors import Refused
from shunter.runtime.parsing import parse_as
from shunter.runtime.schedules import Schedules
from shunter_schemas import NewSchedule, Traits

from ..tools import Caller, Tool, ToolError, builtin


def schedule_tool(schedules: Schedules, caller: Caller) -> Tool:
    async def schedule_task(**arguments: Any) -> str:
        try:
            new = parse_as(NewSchedule, arguments | {"project": caller.project})
            # The id comes from the lane, so a second attempt finds the first one's schedule.
            schedule = await schedules.add(caller.client, new, id_from_key(caller.lane.filter))
        except Refused as refusal:
            raise ToolError(str(refusal)) from None
        return f"Schedule {schedule.id} is stored. It next runs at {schedule.next_at}."

    # To the hour, as a prompt that keeps changing would defeat a server's prefix cache.
    now = f"{datetime.now(UTC):%A %Y-%m-%d, past %H:00} UTC"
    return builtin(
        schedule_task,
        f"Have a new task run later: once `at` a time, or by `cron`. It is now {now}.",
        required={"text": {"type": "string", "description": "The whole request."}},
        optional={
            "at": {"type": "string", "description": "As in 2026-01-31T09:00"},
            "cron": {"type": "string"},
            "timezone": {"type": "string", "description": "As in Europe/Prague; UTC by default."},
        },
        traits=Traits(read_only=False, action_type="schedule_create", reversible=True),
    )
