"""`run_command` as an effect: one command, in the sandbox, on a clone of its own."""

import asyncio
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from shunter.base.text import sanitise, shortened
from shunter.bus.subjects import LaneId
from shunter.config.agents import command_traits
from shunter.config.root import Config
from shunter.engine.effect_state import EffectState
from shunter.engine.effects import Attempt, Job
from shunter.engine.handler import RetryLater
from shunter.engine.journal import Lane
from shunter.engine.tool_effect import CUT_OFF, ToolEffect
from shunter.repository.git import GitError
from shunter.repository.mirror import Mirror
from shunter.repository.workspace import Workspace
from shunter.rules.binding import CHANGED
from shunter.stores.approved import REDACTED, changed_by_redaction
from shunter_schemas import (
    Edits,
    Failure,
    Outcome,
    ToolCompleted,
    ToolFailed,
    ToolRequested,
    ToolStarted,
)
from shunter_schemas.settings import seconds_in
from shunter_schemas.tools import KEEP_CHANGES

from .attempt import Services, clear, config_for, ssh_keys_in
from .decide import Fault
from .output import Output, plain
from .runners.base import Command, Plan, Runner
from .runners.watchdog import OverLimit

_NOT_KEPT = "A command's changes can't be kept here. Leave keep_changes out."


class RunCommand(ToolEffect):
    def __init__(self, services: Services) -> None:
        self._services = services
        self._running: Counter[str] = Counter()

    async def begin(self, job: Job[ToolRequested]) -> Attempt | Outcome:
        request, lane, services = job.request, job.lane.id, self._services
        # It waits in the queue, where it holds up no other client and another replica can take it.
        if self._running[lane.client] >= services.config.coding.commands.at_once:
            raise RetryLater(services.config.tuning.job_queue_poll)
        self._running[lane.client] += 1
        job.held.callback(self._running.subtract, [lane.client])
        await clear(services, lane, job.state.attempts)
        if (config := await config_for(services, lane.client, request.project or "")) is None:
            gone = f'Client "{lane.client}" has no project "{request.project}" any more.'
            return self.failed(job.state, request.reply_to, _failure(gone))
        traits = command_traits(config, request.project or "")
        if not traits.safe and (request.binding != traits.binding or not request.leave):
            return self.failed(job.state, request.reply_to, CHANGED)
        if request.arguments.get(KEEP_CHANGES):
            if not (traits.safe and request.leave):
                return self.failed(job.state, request.reply_to, _failure(_NOT_KEPT))
            if request.binding != config.projects[request.project or ""].binding:
                return self.failed(job.state, request.reply_to, CHANGED)
        if request.leave and await changed_by_redaction(
            services.log, lane, request.arguments, request.leave
        ):
            return self.failed(job.state, request.reply_to, REDACTED)
        claim = ToolStarted(**job.claimant, tool=request.tool, idempotent=traits.safe)
        return _CommandAttempt(claim, services, config, job)

    async def tidy(self, request: ToolRequested, lane: Lane[EffectState]) -> None:
        await clear(self._services, lane.id, lane.state.attempts)


@dataclass(frozen=True)
class _CommandAttempt:
    claim: ToolStarted
    services: Services
    config: Config
    job: Job[ToolRequested]

    async def run(self) -> Outcome:
        request, lane = self.job.request, self.job.lane.id
        output = Output(self.services.log, lane, self.claim, self.job.message)
        place = Place(
            self.config, request.project or "", lane, self.claim.attempt, request.branches
        )
        try:
            show = partial(output.add, "progress")
            command, keep = request.arguments["command"], bool(request.arguments.get(KEEP_CHANGES))
            runner = self.services.runner
            result, edits = await run_command(
                runner, place, command, request.limit, show, keep=keep
            )
            await output.flush()
        except Fault as fault:
            return ToolFailed(reply_to=request.reply_to, failure=_failure(fault.failure.message))
        except (GitError, OSError, ValueError) as error:
            return ToolFailed(reply_to=request.reply_to, failure=_failure(str(error)))
        finally:
            await output.close()
        return ToolCompleted(reply_to=request.reply_to, result=result, edits=edits)

    def cancelled(self) -> Outcome:
        return ToolFailed(reply_to=self.job.request.reply_to, failure=CUT_OFF)


@dataclass(frozen=True)
class Place:
    """Says what a command's clone holds, and where it lies."""

    config: Config
    project: str
    lane: LaneId
    attempt: int
    branches: Sequence[str]


async def run_command(
    runner: Runner,
    place: Place,
    command: str,
    limit: int,
    show: Callable[[str], None],
    *,
    keep: bool = False,
) -> tuple[str, Edits | None]:
    """How it ended, with as much of its output as fits into `limit` characters, and its edits."""
    config, project = place.config, place.config.projects[place.project]
    workspace = Workspace(config, place.lane, place.attempt, project)
    mirror = Mirror(config, place.project, place.lane.client)
    base = await mirror.start_of(place.lane, place.branches)
    await workspace.create(mirror, "main", base)
    seconds, kept = seconds_in(project.verify_timeout), _Ends(limit - (700 if keep else 300))
    plan = Plan(workspace, place.project, project, ("verify",), seconds, ssh_keys_in(config))
    run = await runner.open(replace(plan, limits=config.coding.commands), show)

    def on_line(line: str) -> None:
        kept.add(line := plain(line))
        show(line)

    shell = Command(["sh", "-c", command], project.env)
    prepare = partial(workspace.check_out, "verify", history=False, kept=keep)
    try:
        code = await run.step("verify", shell, prepare, lambda _: asyncio.timeout(seconds), on_line)
    except TimeoutError:
        ending = f"It was stopped after {seconds:g} s (projects.{place.project}.verify_timeout)."
        return kept.with_ending(ending), None
    except OverLimit as passed:
        return kept.with_ending(f"It was stopped at the limit of {passed}."), None
    ending = f"It exited with {code}."
    if not keep:
        return kept.with_ending(ending), None
    if (change := await workspace.commit_clone("verify", base, "Run a command")) is None:
        return kept.with_ending(f"{ending} It changed no file."), None
    edits = Edits(base=base, commit=await workspace.keep_as_edit(mirror, place.lane))
    files = shortened(", ".join(change.files), 300)
    return kept.with_ending(f"{ending} Its changes are kept: {files}"), edits


class _Ends:
    """The start of an output, and more of its end, which is where tests sum up."""

    def __init__(self, room: int) -> None:
        self._room = room
        self._head: list[str] = []
        self._tail: deque[str] = deque()
        self._size = self._left_out = 0

    def add(self, line: str) -> None:
        line = line[: self._room // 2]
        self._size += len(line) + 1
        in_head = self._size <= self._room // 4 and not (self._tail or self._left_out)
        (self._head if in_head else self._tail).append(line)
        while self._size > self._room:
            self._size -= len(self._tail.popleft()) + 1
            self._left_out += 1

    def with_ending(self, ending: str) -> str:
        gap = [f"[{self._left_out:,} lines are left out.]"] if self._left_out else []
        return "\n".join([*self._head, *gap, *self._tail, f"[{ending}]"]).lstrip("\n")


def _failure(message: str) -> Failure:
    return Failure(kind="tool_failed", message=sanitise(message))
