"""Turns a submission into a task. The gateway and triage share it."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeAlias, get_args

from shunter.base.digests import id_from_key
from shunter.base.errors import BacklogFull, Invalid, Refused, StateConflict, suggest
from shunter.bus import subjects
from shunter.bus.log import Conflict, Log, new_envelope
from shunter.bus.records import in_archive
from shunter.bus.subjects import LaneId
from shunter.config.agents import offers
from shunter.config.root import Config
from shunter.config.tiers import context_for, largest_context
from shunter.documents import reading
from shunter.stores.access.clients import Clients
from shunter.stores.access.projects import Projects
from shunter.stores.conversations import Conversations
from shunter.stores.settings_store import SettingsStore
from shunter_schemas import (
    PLAN,
    ActionSubmission,
    ActionType,
    AttachedFile,
    Principal,
    Submission,
    TaskCancelled,
    TaskCompleted,
    TaskFailed,
    TaskSubmitted,
)

from . import pastes
from .turn_taking import TurnTaking
from .validation import Requests


@dataclass(frozen=True)
class Resubmission:
    """An earlier task's request, to be admitted anew under today's settings."""

    task_id: str
    project: str | None
    asked: TaskSubmitted


AnySubmission: TypeAlias = Submission | ActionSubmission | Resubmission


_BY_STRICTNESS = ("allow", "ask", "never")


class Admission:
    def __init__(self, log: Log, config: Config) -> None:
        self._log = log
        self._config = config
        self.settings = SettingsStore(log.js, config)
        self.conversations = Conversations(log)
        self.clients = Clients(log.js)
        self.projects = Projects(log.js, config)
        self.requests = Requests(config, self.conversations, self.projects)
        self.turn_taking = TurnTaking(log, self.conversations, self.requests.prompts)
        self._credit: dict[str, int] = {}

    async def admit(
        self,
        client: str,
        submission: AnySubmission,
        key: str,
        traceparent: str | None,
        caller: Principal | None = None,
        schedule: str | None = None,
    ) -> str:
        """Open the task's plan lane, unless it is open already, and return the task's id."""
        lane = LaneId(client, submission.task_id or id_from_key(key), PLAN.lane)
        event = None
        try:
            await self.clients.check(client)
            event = await self._event(client, submission, caller)
            event = event.model_copy(update={"schedule": schedule})
            await self._check_project(client, event.project)
            await self._check_further_projects(client, event)
            await self._log.room.check(len(event.model_dump_json()))
            await self._check_backlog(client)
            await _check_files(event.files)
            first = new_envelope(event, lane, 1, self._log.source, traceparent)
            seq = await self._log.append(first, after=0)
            if timer := event.timer:  # The planner would set it too, but only after triage.
                with suppress(Conflict):
                    await self._log.append(
                        new_envelope(timer, lane, 2, self._log.source, first), seq
                    )
        except (Conflict, Refused) as refusal:
            # A repeat gets the answer that the original got, whatever has changed since.
            earlier = await self._submitted(lane)
            if isinstance(refusal, Refused) and not (earlier and event):
                raise
            if earlier and event and _asked(earlier, submission) != _asked(event, submission):
                raise StateConflict(
                    f'Task "{lane.scope}" exists, with another request. Use a new id or key.'
                ) from None
        if event and event.conversation:
            # Triage would do this too, but not in the order in which the tasks were accepted.
            await self.conversations.join(client, event.conversation, lane.scope, event)
        return lane.scope

    async def _event(
        self, client: str, submission: AnySubmission, caller: Principal | None
    ) -> TaskSubmitted:
        if isinstance(submission, Resubmission):
            asked = submission.asked
        else:
            asked = TaskSubmitted(**await self.requests.fields(client, submission))
        settings = await self.settings.of(client, asked.project)
        named = asked.named_model
        asked = pastes.within(asked, largest_context(self._config, settings, named))
        config, own = await self.projects.config_with(asked.project), settings.for_task()
        if asked.untrusted:
            own = own.model_copy(update={"require_approval": get_args(ActionType)})
        sources = config.tool_sources.items()
        outside = (k.partition(".")[2] for k, each in sources if each.serves(client, asked.project))
        knowledge = (
            f'the documents "{name}" ({table.description})'.removesuffix(" ()")
            for name, table in config.knowledge.items()
            if table.serves(client, asked.project)
        )
        return asked.model_copy(
            update={
                "caller": caller,
                "settings": own,
                "agents": offers(config, settings, asked.project),
                "context_tokens": context_for(self._config, settings, named),
                "outside_tools": (*outside, *knowledge),
            }
        )

    async def _submitted(self, lane: LaneId) -> TaskSubmitted | None:
        entry = await self._log.first(lane.subject(TaskSubmitted.type, "*"))
        if entry is None and await self._log.retired(lane.client, lane.scope):
            if not (record := await in_archive(self._log, lane.client, lane.scope)):
                raise StateConflict(f'Task "{lane.scope}" was deleted. Use a new id or key.')
            entry = record[0]
        event = entry and (await self._log.envelope(entry)).data
        return event if isinstance(event, TaskSubmitted) else None

    async def check_names(self, client: str, project: str | None) -> None:
        await self.clients.check(client)
        await self._check_project(client, project)

    async def _check_further_projects(self, client: str, task: TaskSubmitted) -> None:
        """Their text goes wherever the task's does, so none may be kept closer than that."""
        for project in task.also_read:
            await self._check_project(client, project, "also_read")
            own = (await self.settings.of(client, task.project)).cloud
            other = (await self.settings.of(client, project)).cloud
            if _BY_STRICTNESS.index(other) > _BY_STRICTNESS.index(own):
                problem = f'the setting "cloud" is "{other}" for project "{project}", but "{own}"'
                raise Invalid(f"also_read: {problem} for the task. Run the task in that project.")

    async def _check_project(self, client: str, project: str | None, key: str = "project") -> None:
        """Another client's project gets the same refusal as one that doesn't exist."""
        if project is not None and not await self.projects.find(client, project):
            own = await self.projects.of(client)
            fix = suggest(project, own) if own else "An admin adds one with `shunter project add`."
            raise Invalid(f'{key}: client "{client}" has no project "{project}". {fix}')

    async def _check_backlog(self, client: str) -> None:
        # Counting scans the client's subjects, so each count is good for a share of the room that
        # it found. Other replicas take their shares too; near the limit, every task is counted.
        if self._credit.get(client, 0) <= 0:
            limit = self._config.max_unfinished_tasks
            room = limit - await self.unfinished(client)
            if room <= 0:
                raise BacklogFull(
                    f'Client "{client}" is at the limit of {limit:,} unfinished tasks. '
                    "Try again when some have finished.",
                )
            self._credit[client] = room // 16
        self._credit[client] -= 1

    async def unfinished(self, client: str) -> int:
        count = await self._count(client, TaskSubmitted.type)
        for closing in (TaskCompleted, TaskFailed, TaskCancelled):
            count -= await self._count(client, closing.type)
        return count

    async def _count(self, client: str, type: str) -> int:
        return await self._log.count(subjects.events(client, lane=PLAN.lane, type=type))


async def _check_files(files: Sequence[AttachedFile]) -> None:
    looks = (reading.check(file.content, file.name) for file in files)
    for result in await asyncio.gather(*looks, return_exceptions=True):
        if isinstance(result, reading.Unreadable):
            raise Invalid(f"attachments: {result}")
        if isinstance(result, BaseException):
            raise result


def _asked(event: TaskSubmitted, submission: AnySubmission) -> Any:
    """The event, less what may have changed since through no doing of the caller's."""
    inherited = {"project"} if event.conversation and not submission.project else set()
    changing = dict.fromkeys(
        {
            "settings",
            "agents",
            "context_tokens",
            "setup",
            "caller",
            "schedule",
            "outside_tools",
            *inherited,
        },
        True,
    )
    return event.model_dump(exclude={**changing, "earlier_writes": True, "fork": {"later_writes"}})
