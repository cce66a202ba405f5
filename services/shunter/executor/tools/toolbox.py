"""The tools that a goal may use, and which of them it is offered."""

import asyncio
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

from cachetools import LRUCache

from shunter.base.errors import suggest
from shunter.bus.log import Log
from shunter.bus.subjects import LaneId
from shunter.config.agents import command_traits, enabled_agents
from shunter.config.root import Config
from shunter.config.secrets import Secrets
from shunter.repository.git import place_in_repository
from shunter.repository.merging import MergeConflict
from shunter.repository.mirror import Mirror, is_commit
from shunter.search.files import FileIndex
from shunter.search.ranking import best_first, fused
from shunter.stores.access.projects import Projects
from shunter.stores.settings_store import SettingsStore
from shunter.stores.task_callers import TaskCallers
from shunter.tool_calls.arguments import files_in
from shunter.tool_calls.names import is_outside
from shunter_schemas import ContextRequested, Json, Role, Toolset, ToolSpec
from shunter_schemas.artifacts import branch_name

from ..knowledge.library import Library
from ..knowledge.meaning import Meaning
from ..knowledge.tools import KNOWLEDGE_TOOLS, knowledge_tools
from ..memory.store import Memories
from ..memory.tools import memory_tools, reminder
from ..project.changed import ChangedProject
from ..project.editor import Editor
from ..project.folder import Project
from ..project.opening import opening
from . import selection
from .base import READS, Caller, Result, Tool, ToolError, matches
from .builtin import goal_tools
from .builtin.coding import change_tools, command_tools, push_tools
from .builtin.edits import edit_tools
from .builtin.files import FILE_TOOLS, file_tools
from .builtin.findings import finding_tools
from .builtin.scheduling import schedule_tools
from .builtin.tickets import TICKET_TOOLS
from .builtin.web import web_tools
from .outside.sources import Sources

_INDEXED_PROJECTS = 8
_NOT_A_REPOSITORY = "No code can be changed, as the project is not the top of a git repository."


@dataclass(frozen=True, kw_only=True)
class ConfiguredCaller(Caller):
    """A caller, with a config that has its project as it was when the call began."""

    config: Config

    def mirror(self, project: str) -> Mirror:
        return Mirror(self.config, project, self.client)

    def push_tools(self, project: str) -> list[Tool]:
        return push_tools(self.mirror(project), self.config.projects[project])

    def allowed(self, outside: list[Tool]) -> list[Tool]:
        return [tool for tool in outside if tool.matches(self.tool_patterns)]

    def command_tools(self, project: str, *, may_edit: bool) -> list[Tool]:
        traits = command_traits(self.config, project)
        return command_tools(traits, self.config.projects[project], may_edit=may_edit)

    @property
    def may_verify(self) -> bool:
        if self.project is None or not self.config.projects[self.project].verify:
            return False
        return command_traits(self.config, self.project).safe

    @property
    def tool_patterns(self) -> tuple[str, ...]:
        return self.config.projects[self.project].tools if self.project else ("*",)


@dataclass(frozen=True)
class Toolbox:
    log: Log
    config: Config
    sources: Sources
    memories: Memories | None = None
    library: Library | None = None

    async def caller(self, lane: LaneId, project: str | None) -> ConfiguredCaller:
        if project is None:
            return ConfiguredCaller(lane, None, None, config=self.config)
        config = await Projects(self.log.js, self.config).config_with(project)
        table = config.projects.get(project)
        if table is None or lane.client not in table.clients:
            raise ToolError(f'This executor has no project "{project}" for client "{lane.client}".')
        path = table.path and table.path.resolve()
        return ConfiguredCaller(lane, project, path, config=config)

    async def find(self, caller: ConfiguredCaller, name: str) -> Tool:
        if is_outside(name):
            outside = caller.allowed(await self.sources.named_like(caller, name))
            tools = [_withholding(caller, tool) if tool.traits.safe else tool for tool in outside]
        elif name in FILE_TOOLS:  # Only these need the goal's branch to be checked out.
            tools = await self._file_tools(caller)
        elif name in KNOWLEDGE_TOOLS:
            tools = await self._knowledge_tools(caller)
        else:
            tools = self._without_files(caller)
        for tool in tools:
            if tool.name == name:
                return tool
        raise ToolError(f'This executor has no tool "{name}".')

    async def checking(self, caller: ConfiguredCaller, name: str) -> Tool | None:
        """The tool, if it is one that can check a call. No server is asked."""
        tools = [*self._without_files(caller), *self.sources.http_tools(caller)]
        return next((tool for tool in tools if tool.name == name), None)

    async def context(self, caller: ConfiguredCaller, about: str) -> list[str]:
        """The context that a goal gets before its first tool call."""
        project = await self._project(caller)
        overview = await project.overview(caller.limit) if project else ""
        if named := {branch_name(each): None for each in caller.branches if not is_commit(each)}:
            overview += f"\n\nYou see the project with the changes of {', '.join(named)}."
        remembered = rules = passages = ""
        if self.memories:
            remembered = await reminder(self.memories, self._meaning, caller, about)
        if project:
            names, index = await project.names(), self._index_of(caller)
            rules = await project.rules(names, caller.limit)
            passages = await opening(project, names, index, about, caller.limit)
        return ["\n\n".join(filter(None, [overview, rules])), remembered, passages]

    async def equip(
        self, caller: ConfiguredCaller, request: ContextRequested
    ) -> tuple[Toolset, list[str]]:
        """The goal's tools, and a sentence for each server whose tools are missing."""
        role, own = request.role, [*await self._file_tools(caller), *self._always(caller)]
        own += await self._knowledge_tools(caller, refresh=not request.search)
        path = caller.project_path
        place = await place_in_repository(path) if path else ""
        if place is None:
            own = [tool for tool in own if not tool.name.startswith("git_")]
        if not request.alone:
            own += finding_tools(self.log, caller)
        own += [tool for tool in TICKET_TOOLS if role and tool.name in role.tools]
        patterns = [
            caller.tool_patterns,
            (*role.tools, request.validator or "") if role else ("*",),
        ]
        needs = None if request.chat or request.search else request.about
        outside, problems = await self.sources.all(caller, patterns, needs)
        outside, incomplete = caller.allowed(outside), bool(problems) and not request.chat
        if caller.project:
            changing = []
            if place == "":
                changing = await self._coding_tools(caller, caller.project)
            elif self.config.coding.agents:
                problems.append(_NOT_A_REPOSITORY)
            may_edit = any(tool.name == "edit_file" for tool in _for(role, changing))
            own += [*caller.command_tools(caller.project, may_edit=may_edit), *changing]
        asking = [goal_tools.ASK_USER, goal_tools.NOTIFY_USER]
        validator = None
        if request.chat and role:
            names = [tool.name for tool in own + outside] + [spec.name for spec in asking]
            _check_patterns([*role.tools, *filter(None, [request.validator])], names, problems)
            asking = [spec for spec in asking if matches(spec.name, role.tools)]
            validator = _validator(request.validator, [*own, *outside])
        own, outside = _for(role, own), _for(role, outside)

        fixed = [*(tool.spec for tool in own), *asking]
        specs = [tool.spec for tool in outside]
        searcher = goal_tools.search_spec([s.name for s in specs] or self.config.mcp)
        room = await self._room(caller, role, beside=[*fixed, searcher]) if specs else 0
        found: list[ToolSpec] = []
        if search := request.search:
            matching = await self._matching(caller, specs, search.query, is_asked=True)
            found, offered = selection.after_search(specs, matching, search.offered, room)
        elif selection.all_fit(specs, room):
            offered = specs
        else:
            matching = await self._matching(caller, specs, request.about, is_asked=False)
            offered = selection.first_offer(matching, room)
        others = tuple(spec.name for spec in specs if spec not in offered)
        told = [*fixed, *offered, *([searcher] if others or incomplete else [])]
        known = [*(t for t in (*own, *outside) if t.spec in told), *filter(None, [validator])]
        toolset = Toolset(
            tools=tuple(told),
            traits={tool.name: tool.traits for tool in known if tool.traits != READS},
            validator=validator.spec if validator else None,
            others=others,
            found=tuple(spec.name for spec in found),
            may_verify=caller.may_verify,
        )
        return toolset, problems

    async def _matching(
        self, caller: Caller, specs: list[ToolSpec], query: str, *, is_asked: bool
    ) -> list[ToolSpec]:
        """The tools that match, the best first."""
        named = {spec.name: spec for spec in specs}
        if query in named:
            return [named[query]]
        scores = await asyncio.to_thread(selection.scores, specs, query)
        if self._meaning:
            texts = {spec.name: f"{spec.name}: {spec.description}" for spec in specs}
            near = await self._meaning.ranked(caller, texts, query, in_need=is_asked and not scores)
            scores = fused(scores, near)
        return [named[name] for name in best_first(scores)]

    async def _knowledge_tools(self, caller: Caller, *, refresh: bool = False) -> list[Tool]:
        """With `refresh`, the sources take in their changes while the model reads its prompt."""
        if self.library is None:
            return []
        sources = self.library.serving(caller.client, caller.project)
        about = {name: self.config.knowledge[name].description for name in sources}
        projects = Projects(self.log.js, self.config)
        for name in (await self._tasks.facts(caller.lane)).also_read:
            if await projects.find(caller.client, name):
                config = await projects.config_with(name)
                sources[name] = self.library.of_project(config, name, caller.client)
                about[name] = "another project"
        if refresh:
            for source in sources.values():
                source.refresh()
        listed = ", ".join(f"{name} ({said})" if said else name for name, said in about.items())
        return knowledge_tools(self.library, caller, sources, listed) if sources else []

    def _index_of(self, caller: Caller) -> FileIndex:
        key = caller.client, caller.project
        if key not in self._indexes:
            self._indexes[key] = FileIndex()
        return self._indexes[key]

    @cached_property
    def _indexes(self) -> LRUCache[tuple[str, str | None], FileIndex]:
        return LRUCache(_INDEXED_PROJECTS)

    @cached_property
    def _tasks(self) -> TaskCallers:
        return TaskCallers(self.log)

    @property
    def _meaning(self) -> Meaning | None:
        return self.library.meaning if self.library else None

    async def _room(
        self, caller: ConfiguredCaller, role: Role | None, beside: list[ToolSpec]
    ) -> int:
        settings = await self._settings.of(caller.client, caller.project)
        room = selection.room_for_tools(self.config, settings, role.tier if role else None)
        return max(room - sum(map(selection.size, beside)), room // 2)

    @cached_property
    def _settings(self) -> SettingsStore:
        return SettingsStore(self.log.js, self.config)

    @cached_property
    def _secrets(self) -> Secrets:
        return Secrets.of(self.config)

    async def _coding_tools(self, caller: ConfiguredCaller, project: str) -> list[Tool]:
        agents = []
        if self.config.coding.agents:
            settings = await self._settings.of(caller.client, project)
            agents = [agent.offer for agent in enabled_agents(caller.config, settings, project)]
        change = change_tools(agents, caller.config.projects[project]) if agents else []
        return [*self._edit_tools(caller, project), *change, *caller.push_tools(project)]

    def editor(self, caller: ConfiguredCaller, project: str) -> Editor:
        async def unedited() -> Project:
            named = tuple(name for name in caller.branches if not is_commit(name))
            return cast(Project, await self._project(replace(caller, branches=named)))

        return Editor(caller, caller.config.projects[project], caller.mirror(project), unedited)

    def _edit_tools(self, caller: ConfiguredCaller, project: str) -> list[Tool]:
        return edit_tools(self.editor(caller, project), caller.config.projects[project])

    async def _project(self, caller: ConfiguredCaller) -> Project | None:
        """The user's own folder, unless the goal works on some branch."""
        if caller.project is None:
            return None
        table = caller.config.projects[caller.project]
        folder = caller.project_path if table.follows_checkout else None
        if folder and not caller.branches:
            return Project(caller.project, folder, table.readable)
        mirror = caller.mirror(caller.project)
        try:
            commit = await mirror.start_of(caller.lane, caller.branches)
        except MergeConflict:  # Only a change on top of them needs all.
            commit = await mirror.start_of(caller.lane, caller.branches[-1:])
        since = await mirror.fork_point(commit) if caller.branches else "HEAD"
        tree = await mirror.tree(commit)
        if folder:
            return ChangedProject(caller.project, tree, table.readable, since, folder)
        return Project(caller.project, tree, table.readable, since)

    async def _file_tools(self, caller: ConfiguredCaller) -> list[Tool]:
        project = await self._project(caller)
        return file_tools(self.log, caller, project) if project or caller.attachments else []

    def _always(self, caller: ConfiguredCaller) -> list[Tool]:
        tools: list[Tool] = []
        if self.memories:
            tools = memory_tools(self.log, self.memories, self._meaning, self._secrets, caller)
        web = web_tools(self.config.private_hosts, caller.limit)
        return [*tools, *schedule_tools(self.log, caller), *web]

    def _without_files(self, caller: ConfiguredCaller) -> list[Tool]:
        tools = [*self._always(caller), *finding_tools(self.log, caller), *TICKET_TOOLS]
        if project := caller.project:
            tools += [*caller.push_tools(project), *self._edit_tools(caller, project)]
        return tools


def _withholding(caller: ConfiguredCaller, tool: Tool) -> Tool:
    """An outside tool that runs unasked is not given the path of a file that is withheld."""
    if not (caller.project and (folder := caller.project_path)):
        return tool
    name, readable = caller.project, caller.config.projects[caller.project].readable

    async def run(arguments: Json) -> Result:
        if paths := files_in(arguments):
            await Project(name, folder, readable).check_files(paths)
        return await tool.run(arguments)

    return replace(tool, run=run)


def _check_patterns(patterns: list[str], names: list[str], problems: list[str]) -> None:
    """An application counts on its tools, so it is told if one is missing."""
    for pattern in patterns:
        if not any(matches(name, (pattern,)) for name in names):
            fix = " ".join(problems) or suggest(pattern, names)
            raise ToolError(f'There is no tool "{pattern}". {fix}')


def _validator(name: str | None, tools: list[Tool]) -> Tool | None:
    found = next((tool for tool in tools if tool.name == name), None)
    if name and not (found and found.traits.reads):
        fix = "If it is, set read_only for it in the config."
        raise ToolError(f'A validator is one tool that is read-only, and "{name}" is not. {fix}')
    return found


def _for(role: Role | None, tools: list[Tool]) -> list[Tool]:
    if role is None:
        return tools
    return [t for t in tools if t.matches(role.tools) and (t.traits.safe or not role.read_only)]
