"""All workers' real handlers, over a log in memory whose deliveries the test controls."""

import asyncio
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from itertools import count
from types import SimpleNamespace

from nats.js.api import RawStreamMsg
from nats.js.errors import APIError, NotFoundError

from shunter.approval import worker as approval
from shunter.approval.forks import Rulings
from shunter.bus import subjects
from shunter.bus.log import Conflict, Entry, new_envelope
from shunter.bus.records import events_of
from shunter.bus.room import Room
from shunter.bus.subjects import LaneId
from shunter.config.root import Config
from shunter.config.tuning import Tuning
from shunter.engine.handler import Delivery, RetryLater, Superseded
from shunter.engine.journal import Journal
from shunter.executor import worker as executor
from shunter.executor.tools.toolbox import Toolbox
from shunter.gateway import forks
from shunter.gateway.auth.rights import Identity
from shunter.intake.admission import Admission
from shunter.llm import worker as llm
from shunter.llm.calls.gates import Gates
from shunter.llm.calls.services import Services
from shunter.llm.catalog.catalog import Catalog
from shunter.llm.routing.router import Router
from shunter.planner import worker as planner
from shunter.stores.settings_store import SettingsStore
from shunter.stores.task_callers import TaskCallers
from shunter.triage import worker as triage
from shunter.triage.turns import Turns
from shunter_schemas import (
    Answer,
    ApprovalDecided,
    ApprovalRequested,
    CancelTask,
    DecideApproval,
    Envelope,
    NewFork,
    NewSetup,
    Submission,
    TaskSettings,
    TaskSubmitted,
)

from .fake_tools import FakeTools
from .history import PROMPTS, History

PLAN = LaneId("default", "t", "plan")


class Crash(BaseException):
    """The process died."""


class MemoryJetStream:
    """Timers, and KV."""

    def __init__(self, log):
        self._log = log
        self._values = {}
        self._revisions = count(1)

    async def stream_info(self, stream):
        return SimpleNamespace(state=SimpleNamespace(bytes=0))

    async def get_last_msg(self, stream, subject):
        await asyncio.sleep(0)
        if subject not in self._values:
            raise NotFoundError
        return self._values[subject]

    async def publish(self, subject, payload, headers):
        if target := headers.get("Nats-Schedule-Target"):
            self._log.timers.append(Entry(-len(self._log.timers) - 1, target, payload, None))
            return
        await asyncio.sleep(0)
        revision = self._values[subject].seq if subject in self._values else 0
        if headers["Nats-Expected-Last-Subject-Sequence"] != str(revision):
            raise APIError(err_code=10071)
        self._values[subject] = RawStreamMsg(subject, next(self._revisions), payload)
        self._log.written()


class MemoryLog:
    source = "test"
    tuning = Tuning()

    def __init__(self):
        self.entries, self.history, self.deltas, self.timers = [], History(), [], []
        self.crash_after = None
        self.js = MemoryJetStream(self)
        self.room = Room(self.js, Config())
        self.nc = SimpleNamespace(jetstream=lambda: self.js, max_payload=2**20)

    async def append(self, envelope, after):
        await asyncio.sleep(0)  # Lets another handler in.
        lane = LaneId(envelope.client, envelope.subject, envelope.lane)
        if after != max((e.seq for e in self.entries if LaneId.of(e.subject) == lane), default=0):
            raise Conflict
        route = envelope.data.route
        subject = lane.subject(envelope.type, route.queue if route else subjects.NOBODY)
        self.entries.append(Entry(len(self.entries) + 1, subject, envelope.model_dump_json(), None))
        if not lane.scope.startswith("_change-"):  # It belongs to no task.
            self.history.append(envelope)
        self.written()
        return len(self.entries)

    def written(self):
        if self.crash_after is not None:
            self.crash_after -= 1
            if self.crash_after == 0:
                raise Crash

    async def retired(self, client, scope):
        return False

    async def first(self, filter):
        return await anext(self.read(filter), None)

    async def count(self, filter):
        return len([entry async for entry in self.read(filter)])

    async def read(self, filter, after=0):
        for entry in self.entries[after:]:
            if fnmatchcase(entry.subject, filter):
                yield entry

    async def at(self, seq):
        return self.entries[seq - 1]

    async def envelope(self, entry):
        return Envelope.model_validate_json(entry.payload)

    async def is_followed(self, client, scope):
        return True

    async def show(self, envelope):
        self.deltas.append(envelope.data)


def queue_of(entry):
    return entry.subject.rpartition(".")[2]


class World:
    def __init__(
        self,
        model,
        project=None,
        native_tools=True,
        tools=None,
        prompts=PROMPTS,
        context=None,
        **config,
    ):
        self.log = MemoryLog()
        self.history = self.log.history
        self.acknowledged = set()
        self._counts = Counter()
        self._project = project
        self._prompts = prompts
        projects = {"app": {"path": project}} if project else {}
        own = {"id": "python/shunter.testing:ScriptedModel", "context": context}
        config = Config(models={"m": own}, projects=projects, **config)
        self.admission = Admission(self.log, config)
        self._toolbox = Toolbox(self.log, config, tools or FakeTools())
        catalog, settings = Catalog(config), SettingsStore(self.log.js, config)
        catalog.models["m"] = replace(
            catalog.models["m"], provider=model, native_tools=native_tools
        )
        router, callers = Router(self.log, catalog), TaskCallers(self.log)
        self._llm = Services(self.log, prompts, catalog, router, Gates(), settings, callers)
        self.replicas = [self.new_replica(), self.new_replica()]

    def new_replica(self):
        return {
            "triage": triage.decisions(self.log, PROMPTS),
            "turns": Turns(self.log, self.admission.turn_taking),
            "planner": planner.decisions(self.log, self._prompts),
            "approval": Rulings(self.log, lambda *_: approval.MACHINE),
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
        await self.log.append(new_envelope(task, PLAN, 1, "test", None), after=0)

    async def send(self, text, **fields):
        """Submit a message of the conversation "c", and give its task's id."""
        id = f"m{len(self.history.of(TaskSubmitted)) + 1}"
        message = Submission(**{"text": text, "task_id": id, "conversation": "c", **fields})
        return await self.admission.admit("default", message, "", None)

    async def say(self, text, **fields):
        """A whole turn. Gives its closing event."""
        id = await self.send(text, **fields)
        (history := (await self.settle()).in_task(id)).assert_sound()
        return history.closing

    async def set_up(self, **fields):
        await self.admission.conversations.set_up("default", "c", NewSetup(**fields))

    async def fork(self, at=None, task=PLAN.scope, **changes):
        """Fork the task, by default at its latest event, and give the fork's id."""
        events = await events_of(self.log, PLAN.client, task)
        new = NewFork(at=max(events) if at is None else at, **changes)
        return await forks.admit(Identity(None), self, events, new, str(len(self.history)), None)

    async def cancel(self, task=PLAN.scope):
        command = CancelTask(client=PLAN.client, task=task)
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
        return await approval.record(Journal(self.log), id.partition(".")[0], command)

    async def until_asked(self, text="Do it", **options):
        await self.submit(text, **options)
        await self.settle()
        return self.waiting

    async def finish(self):
        await self.settle()
        self.history.assert_sound(self._prompts)
        return self.history

    async def deliver(self, entry, replica=0):
        self._counts[entry.seq] += 1
        nth, now = self._counts[entry.seq], datetime.now(UTC)
        try:
            handler = self.replicas[replica][queue_of(entry)]
            await handler.handle(Delivery(entry.seq, entry.subject, entry.payload, None, nth, now))
            self.acknowledged.add(entry.seq)
        except (RetryLater, Superseded):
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
