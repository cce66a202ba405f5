"""Deletes old branches and pins, and what a deleted task or client has left with the executor."""

import asyncio
from datetime import UTC, datetime, timedelta

import structlog

from shunter.base.cancellation import stopping
from shunter.bus import subjects
from shunter.bus.log import Log
from shunter.bus.milestones import milestones
from shunter.config.root import Config
from shunter.repository import pins
from shunter.repository.git import GitError
from shunter.repository.mirror import Mirror, remove_mirrors, repositories_dir
from shunter.stores.access.projects import Projects
from shunter_schemas import (
    CodingCompleted,
    DeleteEditsOf,
    ForgetClient,
    Model,
    Page,
    PruneBranches,
    ResultBranch,
)
from shunter_schemas.settings import seconds_in

from .memory.store import Memories

_PIN_SWEEP_SECONDS = 6 * 3600

logger = structlog.get_logger()


async def prune(log: Log, config: Config, command: PruneBranches) -> Page[ResultBranch]:
    config = await Projects(log.js, config).config_with(command.project)
    mirror = Mirror(config, command.project, command.client)
    cutoff = datetime.now(UTC) - timedelta(seconds=seconds_in(command.pruning.older_than))
    old = [branch for branch in await mirror.branches() if branch.committed_at < cutoff]
    needed = await _of_open_tasks(log, command.client) if old else set()
    old = [branch for branch in old if branch.name not in needed]
    if old and not command.pruning.dry_run:
        await mirror.drop(*(branch.name for branch in old))
        await pins.prune(mirror.path.parent, [branch.commit for branch in old])
    return Page[ResultBranch](items=tuple(old))


async def forget_client(config: Config, memories: Memories | None, command: ForgetClient) -> Model:
    if memories:
        await memories.forget_client(command.client)
    await asyncio.to_thread(remove_mirrors, config, command.client)
    return Model()


async def forget_edits(config: Config, command: DeleteEditsOf) -> Model:
    for folder in pins.mirrors_in(repositories_dir(config)):
        await pins.release(folder, [(command.client, command.task)])
    return Model()


async def keep_releasing_pins(log: Log, config: Config) -> None:
    while not stopping():
        try:
            await release_idle_pins(log, config)
        except (GitError, OSError):
            logger.exception("pins.unreleased")
        await asyncio.sleep(_PIN_SWEEP_SECONDS)


async def release_idle_pins(log: Log, config: Config) -> None:
    """An open task keeps its commits, however long it waits for a person."""
    for folder in pins.mirrors_in(repositories_dir(config)):
        ended = [
            task for task in pins.idle_tasks(folder) if not (await milestones(log, *task)).open
        ]
        await pins.release(folder, ended)


async def _of_open_tasks(log: Log, client: str) -> set[str]:
    """The branches of a client's open tasks, which may have waited for long to push them."""
    needed = set()
    async for entry in log.read(subjects.events(client, type=CodingCompleted.type)):
        if (await milestones(log, client, subjects.LaneId.of(entry.subject).scope)).open:
            needed.add(getattr((await log.envelope(entry)).data, "branch", ""))
    return needed
