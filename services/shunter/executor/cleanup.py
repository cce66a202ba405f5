"""Deletes old result branches, and what a removed client has left in the executor's stores."""

import asyncio
from datetime import UTC, datetime, timedelta

from shunter.bus import subjects
from shunter.bus.log import Log
from shunter.bus.milestones import milestones
from shunter.config.root import Config
from shunter.repository.mirror import Mirror, remove_mirrors
from shunter.stores.access.projects import Projects
from shunter_schemas import CodingCompleted, ForgetClient, Model, Page, PruneBranches, ResultBranch
from shunter_schemas.settings import seconds_in

from .memory.store import Memories


async def prune(log: Log, config: Config, command: PruneBranches) -> Page[ResultBranch]:
    config = await Projects(log.js, config).config_with(command.project)
    mirror = Mirror(config, command.project, command.client)
    cutoff = datetime.now(UTC) - timedelta(seconds=seconds_in(command.pruning.older_than))
    old = [branch for branch in await mirror.branches() if branch.committed_at < cutoff]
    needed = await _of_open_tasks(log, command.client) if old else set()
    old = [branch for branch in old if branch.name not in needed]
    if not command.pruning.dry_run:
        await mirror.drop(*(branch.name for branch in old))
    return Page[ResultBranch](items=tuple(old))


async def forget_client(config: Config, memories: Memories | None, command: ForgetClient) -> Model:
    if memories:
        await memories.forget_client(command.client)
    await asyncio.to_thread(remove_mirrors, config, command.client)
    return Model()


async def _of_open_tasks(log: Log, client: str) -> set[str]:
    """Such a task may have waited for long to push its branch."""
    needed = set()
    async for entry in log.read(subjects.events(client, type=CodingCompleted.type)):
        if (await milestones(log, client, subjects.LaneId.of(entry.subject).scope)).open:
            needed.add(getattr((await log.envelope(entry)).data, "branch", ""))
    return needed
