"""The tool that schedules a task."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Annotated, TypeAlias

from pydantic import Field

from shunter.base.digests import digest
from shunter.base.errors import Refused
from shunter.base.parsing import parse_as
from shunter.bus.changes import record_change
from shunter.bus.log import Log
from shunter.stores.schedules import Schedules, first, id_for_call, local_timezone
from shunter.stores.task_callers import TaskCallers
from shunter_schemas import Json, NewSchedule, ScheduleAdded, Traits

from ..base import Caller, ToolError
from ..function_tools import Tools

_Request: TypeAlias = Annotated[str, Field(description="The whole request.")]
_Time: TypeAlias = Annotated[str | None, Field(description="As in 2026-01-31T09:00")]


def schedule_tools(log: Log, caller: Caller) -> Tools:
    tools, zone = Tools(), local_timezone()

    def parsed(arguments: Json) -> NewSchedule:
        return parse_as(NewSchedule, {"timezone": zone} | arguments | {"project": caller.project})

    async def check(arguments: Json) -> None:
        with _as_tool_error():
            first(parsed(arguments), datetime.now(UTC))

    @tools.add(
        traits=Traits(
            read_only=False,
            action_type="schedule_create",
            reversible=True,
            target=f"Unless it names a time zone, its times are in {zone}.",
            binding=digest(zone),
        ),
        check=check,
        details={"timezone": {"description": f"An IANA name; by default {zone}."}},
        # To the hour, as a prompt that keeps changing would defeat a server's prefix cache.
        now=f"{datetime.now().astimezone():%A %Y-%m-%d, past %H:00} in {zone}",
    )
    async def schedule_task(
        text: _Request, at: _Time = None, cron: str | None = None, timezone: str = zone
    ) -> str:
        """Have a new task run later: once `at` a time, or by `cron`. It is now {now}."""
        with _as_tool_error():
            new = parsed({"text": text, "at": at, "cron": cron, "timezone": timezone})
            id, origin = id_for_call(caller.lane), await TaskCallers(log).origin(caller.lane)
            schedule = await Schedules(log.js).add(caller.client, new, id, origin)
        added = ScheduleAdded(id=id, by=f"task {caller.task}")
        await record_change(log, caller.client, added, once=id)
        return f"Schedule {schedule.id} is stored. It next runs at {schedule.next_at}."

    return tools


@contextmanager
def _as_tool_error() -> Iterator[None]:
    try:
        yield
    except Refused as refusal:
        raise ToolError(str(refusal)) from None
