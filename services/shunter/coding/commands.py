"""`run_command` as an effect: one command, in the sandbox, on a clone of its own."""

import re
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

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
from shunter.stores.approved import REDACTED, changed_by_redaction
from shunter.tool_calls.binding import CHANGED
from shunter_schemas import (
    Edits,
    Failure,
    Model,
    Outcome,
    ToolCompleted,
    ToolFailed,
    ToolRequested,
    ToolStarted,
)
from shunter_schemas.settings import seconds_in
from shunter_schemas.tools import KEEP_CHANGES, NETWORK, USUAL_LIMIT

from .attempt import Services, clear, config_for, ssh_keys_in, tidy_up
from .decide import Fault, broken
from .installs import MOST_LAYERS, Installs, new_layer
from .output import Output, plain
from .runners.base import Command, Plan, Runner
from .runners.watchdog import OverLimit

_NOT_HERE = "A command can't have keep_changes or network here. Leave them out."
_ROOM_FOR_THE_ENDING = 700
_NOT_FOUND = 127
_NO_NETWORK = re.compile(
    "Network is unreachable|name resolution|Could not resolve host|EAI_AGAIN|dns error|ENOTFOUND"
)
_PRIVATE_HOST = re.compile("Private address|response 403|tunnel error: unsuccessful")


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
        if not traits.safe and (request.binding != traits.binding or not request.approval):
            return self.failed(job.state, request.reply_to, CHANGED)
        online = bool(request.arguments.get(NETWORK))
        if online or request.arguments.get(KEEP_CHANGES):
            if not (traits.safe and request.approval):
                return self.failed(job.state, request.reply_to, _failure(_NOT_HERE))
            if request.binding != traits.binding:
                return self.failed(job.state, request.reply_to, CHANGED)
        if request.approval and await changed_by_redaction(
            services.log, lane, request.arguments, request.approval
        ):
            return self.failed(job.state, request.reply_to, REDACTED)
        claim = ToolStarted(
            **job.claimant, tool=request.tool, idempotent=traits.safe and not online
        )
        return _CommandAttempt(claim, services, config, job)

    async def tidy(self, request: ToolRequested, lane: Lane[EffectState]) -> None:
        await tidy_up(self._services, lane)


@dataclass(frozen=True)
class _CommandAttempt:
    claim: ToolStarted
    services: Services
    config: Config
    job: Job[ToolRequested]

    async def run(self) -> Outcome:
        request, lane = self.job.request, self.job.lane.id
        output = Output(self.services.log, lane, self.claim, self.job.message)
        place = CloneSpec(
            self.config, request.project or "", lane, self.claim.attempt, request.branches
        )
        try:
            call = CommandCall(**request.arguments, limit=request.limit)
            show = partial(output.add, "progress")
            ran = await run_command(self.services.runner, place, call, show)
            await output.flush()
        except Fault as fault:
            return ToolFailed(reply_to=request.reply_to, failure=_failure(fault.failure.message))
        except (GitError, OSError, ValueError) as error:
            return ToolFailed(reply_to=request.reply_to, failure=_failure(str(error)))
        finally:
            await output.close()
        return ToolCompleted(reply_to=request.reply_to, result=ran.told, edits=ran.edits)

    def cancelled(self) -> Outcome:
        return ToolFailed(reply_to=self.job.request.reply_to, failure=CUT_OFF)


@dataclass(frozen=True)
class CloneSpec:
    """Says what a command's clone holds, and where it lies."""

    config: Config
    project: str
    lane: LaneId
    attempt: int
    branches: Sequence[str]


class CommandCall(Model):
    command: str
    keep_changes: bool = False
    network: bool = False
    limit: int = USUAL_LIMIT
    """How many characters the result may have."""


class Ran(NamedTuple):
    told: str
    """The start and the end of the output, and how the command ended."""
    exit_code: int | None = None
    """None if it was stopped."""
    edits: Edits | None = None


async def run_command(
    runner: Runner, place: CloneSpec, call: CommandCall, show: Callable[[str], None]
) -> Ran:
    """Raises a Fault if the sandbox or the project's setup fails."""
    config, project = place.config, place.config.projects[place.project]
    workspace = Workspace(config, place.lane, place.attempt, project)
    mirror = Mirror(config, place.project, place.lane.client)
    installs = Installs(config, place.project, place.lane)
    base = await mirror.start_of(place.lane, place.branches)
    await workspace.create(mirror, "main", base)
    seconds = seconds_in(project.verify_timeout)
    plan = Plan(workspace, place.project, project, ("verify",), seconds, ssh_keys_in(config))
    plan = replace(plan, limits=config.coding.commands)
    plan = replace(plan, layers=await installs.layers(runner, plan, base, show))
    if call.network:
        if len(plan.layers) >= MOST_LAYERS:
            raise broken("sandbox", f"One task can install at most {MOST_LAYERS} times.")
        plan = replace(plan, new_layer=new_layer(workspace))
    run, output = await runner.open(plan, show), _Ends(call.limit - _ROOM_FOR_THE_ENDING)

    def on_line(line: str) -> None:
        output.add(line := plain(line))
        show(line)

    shell = Command(["sh", "-c", call.command], project.env)
    prepare = partial(workspace.check_out, "verify", kept=call.keep_changes)
    try:
        code = await run.step("verify", shell, prepare, plan.time_limit, on_line)
    except TimeoutError:
        stopped = f"It was stopped after {seconds:g} s (projects.{place.project}.verify_timeout)."
        return Ran(output.with_ending(stopped))
    except OverLimit as passed:
        return Ran(output.with_ending(f"It was stopped at the limit of {passed}."))
    ending, edits = [f"It exited with {code}."], None
    if code and runner.keeps_installs:
        ending += _what_is_lacking(call, code, output.with_ending(""))
    if call.keep_changes:
        if change := await workspace.commit_clone("verify", base, "Run a command"):
            edits = Edits(base=base, commit=await workspace.keep_as_edit(place.lane))
            ending.append(f"Its changes are kept: {shortened(', '.join(change.files), 300)}")
        else:
            ending.append("It changed no file.")
    if call.network and await installs.keep(plan, run):
        ending.insert(1, "What it has installed lasts for this task.")
    return Ran(output.with_ending(" ".join(ending)), code, edits)


def _what_is_lacking(call: CommandCall, code: int, output: str) -> list[str]:
    """The likely cause of a failure, if it lies in the sandbox and not in the project."""
    if code == _NOT_FOUND:
        return ["The sandbox has only the system's programs, and those that the project installs."]
    if call.network and _PRIVATE_HOST.search(output):
        return ["It can't reach a private address, unless the user lists it in private_hosts."]
    if _NO_NETWORK.search(output):
        reach = "only through HTTPS_PROXY" if call.network else "only with `network`"
        return [f"A command reaches the internet {reach}."]
    return []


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
