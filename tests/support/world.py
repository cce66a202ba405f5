"""All workers' real handlers, over a log in memory whose deliveries the test controls."""

import asyncio
from collections import Counter
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from types import SimpleNamespace

from nats.js.errors import NotFoundError

from shunter.approval import worker as approval
from shunter.executor import worker as executor
from shunter.executor.toolbox import Toolbox
from shunter.llm import worker as llm
from shunter.llm.calls import Services
from shunter.llm.gates import Gates
from shunter.llm.models import Model
from shunter.llm.money.prices import FREE
from shunter.llm.router import Router
from shunter.planner import worker as planner
from shunter.runtime import subjects
from shunter.runtime.config import Config
from shunter.runtime.decisions import Decisions
from shunter.runtime.handler import Delivery, Later, Superseded
from shunter.runtime.journal import Journal
from shunter.runtime.log import Conflict, Entry, seal
from shunter.runtime.prompts import Prompts
from shunter.runtime.settings_store import SettingsStore
from shunter.runtime.subjects import LaneId
from shunter.triage import worker as triage
from shunter_schemas import (
    Answer,
    ApprovalDecided,
    ApprovalRequested,
    CancelTask,
    DecideApproval,
    Envelope,
    TaskSettings,
    TaskSubmitted,
)

from .fake_tools import FakeTools
from .history import History

PROMPTS = Prompts()
PLAN = LaneId("default", "t", "plan")


class Crash(BaseException):
    """The process died."""


class MemoryLog:
    source = "test"

    def __init__(self):
        self.entries, self.history, self.deltas, self.timers = [], History(), [], []
        self.crash_after = None
        self.js = SimpleNamespace(publish=self._schedule, get_last_msg=self._no_overrides)

    async def append(self, envelope, after):
        await asyncio.sleep(0)  # Lets another handler in.
        lane = LaneId(envelope.client, envelope.subject, envelope.lane)
        if after != max((e.seq for e in self.entries if LaneId.of(e.subject) == lane), default=0):
            raise Conflict
        route = envelope.data.route
        subject = lane.subject(envelope.type, route.queue if route else subjects.NOBODY)
        self.entries.append(Entry(len(self.entries) + 1, subject, envelope.model_dump_json(), None))
        self.history.append(envelope)
        if self.crash_after is not None:
            self.crash_after -= 1
            if self.crash_after == 0:
                raise Crash
        return len(self.entries)

    async def read(self, filter, after=0):
        for entry in self.entries[after:]:
            if fnmatchcase(entry.subject, filter):
                yield entry

    async def at(self, seq):
        return self.entries[seq - 1]

    async def envelope(self, entry):
        return Envelope.model_validate_json(entry.payload)

    async def show(self, envelope):
        self.deltas.append(envelope.data)

    async def _no_overrides(self, stream, subject):
        raise NotFoundError

    async def _schedule(self, subject, payload, headers):
        seq = -len(self.timers) - 1
        self.timers.append(Entry(seq, headers["Nats-Schedule-Target"], payload, None))


def queue_of(entry):
    return entry.subject.rpartition(".")[2]


class World:
    def __init__(self, model, project=None, native_tools=True, tools=None, prompts=PROMPTS):
        self.log = MemoryLog()
        self.history = self.log.history
        self.acknowledged = set()
        self._counts = Counter()
        self._project = project
        self._prompts = prompts
        projects = {"app": {"path": project}} if project else {}
        config = Config(models={"m": {"id": "python/test"}}, projects=projects)
        self._toolbox = Toolbox(self.log, config, tools or FakeTools())
        models = {"m": Model("m", config.models["m"], model, FREE, 300, True, False, native_tools)}
        router, settings = Router(self.log, config), SettingsStore(self.log.js, config)
        self._llm = Services(self.log, prompts, models, router, Gates(), settings)
        self.replicas = [self.new_replica(), self.new_replica()]

    def new_replica(self):
        return {
            "triage": Decisions(self.log, lambda _: triage.machine(PROMPTS)),
            "planner": Decisions(self.log, lambda _: planner.machine(self._prompts)),
            "approval": Decisions(self.log, lambda _: approval.MACHINE),
            **executor.handlers(self.log, self._prompts, self._toolbox),
            **llm.handlers(self._llm, concurrency=2),
        }

    @property
    def queued(self):
        return [entry for entry in self.log.entries if queue_of(entry) != subjects.NOBODY]

    @property
    def pending(self):
        return [entry for entry in self.queued if entry.seq not in self.acknowledged]

    async def submit(
        self, text="Do it", metadata=None, context=None, priority="foreground", **settings
    ):
        task = TaskSubmitted(
            text=text,
            project="app" if self._project else None,
            metadata=metadata,
            context=context,
            priority=priority,
            settings=TaskSettings(**settings),
        )
        await self.log.append(seal(task, PLAN, 1, "test", None), after=0)

    async def cancel(self):
        command = CancelTask(client=PLAN.client, task=PLAN.scope)
        return (await planner.cancel(Journal(self.log), command)).verdict

    @property
    def waiting(self):
        """The requests that have no decision."""
        decided = {event.id for event in self.history.of(ApprovalDecided)}
        return [event for event in self.history.of(ApprovalRequested) if event.id not in decided]

    async def answer(self, decision="approve", id=None, **fields):
        """Answer a request: by default the one that waits."""
        if id is None:
            (id,) = (request.id for request in self.waiting)
        answer = Answer(decision=decision, **fields)
        command = DecideApproval(client=PLAN.client, id=id, answer=answer)
        return await approval.record(Journal(self.log), PLAN.scope, command)

    async def until_asked(self, text="Do it", **options):
        await self.submit(text, **options)
        await self.settle()
        return self.waiting

    async def finish(self):
        await self.settle()
        self.history.assert_sound()
        return self.history

    async def deliver(self, entry, replica=0):
        self._counts[entry.seq] += 1
        count, now = self._counts[entry.seq], datetime.now(UTC)
        try:
            handler = self.replicas[replica][queue_of(entry)]
            await handler.handle(
                Delivery(entry.seq, entry.subject, entry.payload, None, count, now)
            )
            self.acknowledged.add(entry.seq)
        except (Later, Superseded):
            pass
        except Crash:
            self.replicas[replica] = self.new_replica()

    async def settle(self, until=lambda: False, holding=()):
        """Deliver in order, except to the queues in `holding`, until nothing is left."""
        for _ in range(2000):
            pending = [entry for entry in self.pending if queue_of(entry) not in holding]
            if not pending or until():
                return self.history
            await self.deliver(pending[0])
        raise AssertionError("the task never came to rest")

    async def run(self, text="Do it", **options):
        await self.submit(text, **options)
        return await self.finish()
