"""The tools that a goal may use, and which of them it is offered."""

from dataclasses import dataclass
from functools import cached_property

from shunter.runtime.config import Config
from shunter.runtime.log import Log
from shunter.runtime.schedules import Schedules
from shunter.runtime.secrets import Secrets
from shunter.runtime.settings_store import SettingsStore
from shunter.runtime.subjects import LaneId
from shunter_schemas import ContextRequested, Equipment, Role, ToolSpec

from . import selection
from .builtin import goal_tools
from .builtin.files import file_tools
from .builtin.findings import finding_tools
from .builtin.scheduling import schedule_tool
from .builtin.tickets import ORDER_TICKETS
from .git import is_repository
from .memory.store import Memories
from .memory.tools import memory_tools, reminder
from .outside.sources import Sources
from .project import Project
from .tools import READS, Caller, Tool, ToolError

_NO_PROJECT = "This task has no project, so there are no files to read."


@dataclass(frozen=True)
class Toolbox:
    log: Log
    config: Config
    sources: Sources
    memories: Memories | None = None

    def caller(self, lane: LaneId, project: str | None) -> Caller:
        if project is None:
            return Caller(lane, None, None)
        config = self.config.projects.get(project)
        if config is None or lane.client not in config.clients:
            raise ToolError(f'This executor has no project "{project}" for client "{lane.client}".')
        return Caller(lane, project, config.path.resolve())

    async def find(self, caller: Caller, name: str) -> Tool:
        tools = [*self._own(caller), *finding_tools(self.log, caller), ORDER_TICKETS]
        if all(tool.name != name for tool in tools):
            tools = await self.sources.named_like(caller, name)
        for tool in tools:
            if tool.name == name:
                return tool
        raise ToolError(f'This executor has no tool "{name}".')

    async def context(self, caller: Caller, about: str) -> list[str]:
        """What a goal knows before its first tool call."""
        project = _project(caller)
        overview = await project.overview() if project else _NO_PROJECT
        return [overview, await reminder(self.memories, caller, about) if self.memories else ""]

    async def equip(self, caller: Caller, request: ContextRequested) -> tuple[Equipment, list[str]]:
        """The goal's tools, and a sentence for each server whose tools are missing."""
        role, own = request.role, self._own(caller)
        if not (caller.project_path and await is_repository(caller.project_path)):
            own = [tool for tool in own if not tool.name.startswith("git_")]
        if not request.alone:
            own += finding_tools(self.log, caller)
        if role and ORDER_TICKETS.name in role.tools:
            own.append(ORDER_TICKETS)
        outside, problems = await self.sources.all(caller)
        own, outside = _for(role, own), _for(role, outside)

        fixed = [*(tool.spec for tool in own), goal_tools.ASK_USER, goal_tools.NOTIFY_USER]
        specs = [tool.spec for tool in outside]
        searcher = goal_tools.search_tools(spec.name for spec in specs)
        room = await self._room(caller, role, beside=[*fixed, searcher]) if specs else 0
        if search := request.search:
            found, offered = selection.after_search(specs, search.query, search.offered, room)
        else:
            found, offered = [], selection.first_offer(specs, request.about, room)
        others = tuple(spec.name for spec in specs if spec not in offered)
        told = [*fixed, *offered, *([searcher] if others else [])]
        equipment = Equipment(
            tools=tuple(told),
            traits={
                t.name: t.traits for t in (*own, *outside) if t.traits != READS and t.spec in told
            },
            others=others,
            found=tuple(spec.name for spec in found),
        )
        return equipment, problems

    async def _room(self, caller: Caller, role: Role | None, beside: list[ToolSpec]) -> int:
        settings = await self._settings.of(caller.client, caller.project)
        room = selection.room_for_tools(self.config, settings, role.tier if role else None)
        return max(room - sum(map(selection.size, beside)), room // 2)

    @cached_property
    def _settings(self) -> SettingsStore:
        return SettingsStore(self.log.js, self.config)

    @cached_property
    def _secrets(self) -> Secrets:
        return Secrets.of(self.config)

    def _own(self, caller: Caller) -> list[Tool]:
        tools = file_tools(project) if (project := _project(caller)) else []
        if self.memories:
            tools += memory_tools(self.memories, self._secrets, caller)
        return [*tools, schedule_tool(Schedules(self.log.js), caller)]


def _project(caller: Caller) -> Project | None:
    return (
        Project(caller.project, caller.project_path)
        if caller.project and caller.project_path
        else None
    )


def _for(role: Role | None, tools: list[Tool]) -> list[Tool]:
    if role is None:
        return tools
    return [t for t in tools if t.matches(role.tools) and (t.traits.safe or not role.read_only)]
