"""The tool that schedules a task."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

from shunter.runtime.arguments import digest
from shunter.runtime.errors import Refused
from shunter.runtime.parsing import parse_as
from shunter.runtime.schedules import Schedules, first, id_for_call, local_timezone
from shunter_schemas import Json, NewSchedule, Traits

from ..tools import Caller, Tool, ToolError, builtin


def schedule_tool(schedules: Schedules, caller: Caller) -> Tool:
    zone = local_timezone()

    def parsed(arguments: Json) -> NewSchedule:
        return parse_as(NewSchedule, {"timezone": zone} | arguments | {"project": caller.project})

    async def check(arguments: Json) -> None:
        with _as_tool_error():
            first(parsed(arguments), datetime.now(UTC))

    async def schedule_task(**arguments: Any) -> str:
        with _as_tool_error():
            id = id_for_call(caller.lane)
            schedule = await schedules.add(caller.client, parsed(arguments), id)
        return f"Schedule {schedule.id} is stored. It next runs at {schedule.next_at}."

    # To the hour, as a prompt that keeps changing would defeat a server's prefix cache.
    now = f"{datetime.now().astimezone():%A %Y-%m-%d, past %H:00} in {zone}"
    return builtin(
        schedule_task,
        f"Have a new task run later: once `at` a time, or by `cron`. It is now {now}.",
        required={"text": {"type": "string", "description": "The whole request."}},
        optional={
            "at": {"type": "string", "description": "As in 2026-01-31T09:00"},
            "cron": {"type": "string"},
            "timezone": {"type": "string", "description": f"An IANA name; by default {zone}."},
        },
        traits=Traits(
            read_only=False,
            action_type="schedule_create",
            reversible=True,
            target=f"Unless it names a time zone, its times are in {zone}.",
            binding=digest(zone),
        ),
        check=check,
    )


@contextmanager
def _as_tool_error() -> Iterator[None]:
    try:
        yield
    except Refused as refusal:
        raise ToolError(str(refusal)) from None
