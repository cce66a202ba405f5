"""Requests that get a reply: commands, which may change something, and queries, which don't."""

from typing import Annotated, ClassVar, Generic, Literal, TypeVar

from pydantic import AwareDatetime, ConfigDict, Field

from .access import Pruning, ResultBranch
from .actions import SpendAction
from .approvals import Answer, ApprovalState, ApprovalView
from .archive import ArchivedEvent, Copy, DeadLetterView
from .base import GENERIC, Json, Model, Priority, Usd
from .callers import Principal
from .failures import Failure
from .ids import Id, Scope
from .knowledge import KnowledgeView
from .memories import Memory
from .resources import (
    CancelledWork,
    Costs,
    GpuLeaseView,
    GpuView,
    ModelSpeed,
    ModelView,
    MonthsUsage,
    NewGpuLease,
    ProgramAddress,
)
from .views import AiLogItem, Page, TaskState, TaskView

Reply = TypeVar("Reply", bound=Model)


class Ask(Model, Generic[Reply]):
    """A request on `subject`, answered with a `reply`."""

    model_config = GENERIC

    subject: ClassVar[str]
    reply: ClassVar[type[Model]]

    version: Literal[1] = 1
    client: Id


class CancelVerdict(Model):
    """The result of a cancel, or of a message."""

    verdict: Literal["accepted", "too_late", "no_such_task"]


class CancelTask(Ask[CancelVerdict]):
    """Stop a task."""

    subject = "shunter.command.cancel"
    reply = CancelVerdict

    task: Id


class SteerTask(Ask[CancelVerdict]):
    """Send a running task a message."""

    subject = "shunter.command.steer"
    reply = CancelVerdict

    task: Id
    text: str


class Paged(Model):
    """The cursor and the size of a page."""

    model_config = ConfigDict(defer_build=False)  # FastAPI reads these as query parameters.

    cursor: Annotated[str, Field(pattern=r"^[0-9]{1,18}$")] | None = None
    limit: Annotated[int, Field(ge=1, le=500)] = 100


class TaskFilter(Paged):
    """A filter for the list of tasks."""

    state: TaskState | None = None
    project: Id | None = None
    conversation: Id | None = None
    query: Annotated[str, Field(max_length=200)] | None = None
    """Words that must all be in its id, its text, its answer or its error, in any case."""
    since: AwareDatetime | None = None
    """It was submitted at this time or later."""
    before: AwareDatetime | None = None


class TaskSelection(TaskFilter):
    """A filter with the parts that only the workers use."""

    ids: tuple[str, ...] | None = None
    states: tuple[TaskState, ...] = ()
    open_since: AwareDatetime | None = None
    """It is open, or was at this time."""


class ListTasks(TaskSelection, Ask[Page[TaskView]]):
    """A client's tasks, newest first."""

    subject = "shunter.query.tasks"
    reply = Page[TaskView]


class Count(Model):
    """The number of things that pass a filter."""

    count: int


class CountTasks(TaskSelection, Ask[Count]):
    """How many of a client's tasks there are, on all pages together."""

    subject = "shunter.query.task-count"
    reply = Count


class AiLogFilter(Paged):
    """A filter for the AI log."""

    id: Annotated[int, Field(ge=0, lt=2**63)] | None = None
    task: Scope | None = None
    """A task's id, or the scope of a call from the model endpoints."""
    status: Literal["pending", "success", "error"] | None = None
    action: str | None = None
    model: str | None = None
    caller: str | None = None
    agent: str | None = None
    project: str | None = None


class AcrossClients(Model):
    """A query that an admin may put for all clients at once."""

    all_clients: bool = False


class ListAiLog(AiLogFilter, AcrossClients, Ask[Page[AiLogItem]]):
    """A client's attempts: a task's in the order that they began, and otherwise newest first."""

    subject = "shunter.query.ai-log"
    reply = Page[AiLogItem]


class ListModels(Ask[Page[ModelView]]):
    """The configured models, those that the servers have now, and the client's tiers."""

    subject = "shunter.query.models"
    reply = Page[ModelView]


class OllamaReply(Model):
    """An answer in Ollama's protocol."""

    status: int = 200
    body: Json


class QueryOllama(Ask[OllamaReply]):
    """Puts a question that loads nothing to the Ollama servers."""

    subject = "shunter.query.ollama"
    reply = OllamaReply

    route: Literal["version", "ps", "show"]
    model: str = ""
    verbose: bool = False
    caller: Principal | None = None


class ListGpus(AcrossClients, Ask[Page[GpuView]]):
    """Every GPU, with its models and its queue."""

    subject = "shunter.query.gpus"
    reply = Page[GpuView]

    brief: bool = False
    """Whether to leave out the calls and the backlog, which take longer to find."""


class LeaseVerdict(Model):
    """With neither field, the lease has ended."""

    lease: GpuLeaseView | None = None
    problem: str | None = None
    is_cancelled: bool = False
    """Whether the problem is that the lease has been ended."""


class HoldGpu(Ask[LeaseVerdict]):
    """Ask for a lease of a GPU's memory, or renew it. Without `lease`, end it."""

    subject = "shunter.command.hold-gpu"
    reply = LeaseVerdict

    gpu: Id
    id: Id
    lease: NewGpuLease | None = None
    caller: str | None = None


class CancelGpuWork(AcrossClients, Ask[CancelledWork]):
    """End one lease or one program's jobs, by the `id` of its call, or all those of a `caller`."""

    subject = "shunter.command.cancel-gpu-work"
    reply = CancelledWork

    id: str | None = None
    caller: str | None = None

    def means(self, client: str, id: str, caller: str | None) -> bool:
        is_named = id == self.id or (caller is not None and caller == self.caller)
        return is_named and (self.all_clients or client == self.client)


class FindProgram(Ask[ProgramAddress]):
    """The address of a program that Shunter starts. With `start`, start it if it needs no turn."""

    subject = "shunter.command.find-program"
    reply = ProgramAddress

    name: str
    start: bool = False


class WriteGpuDays(Ask[Model]):
    """Have each GPU's queue store what it has counted, before a report is read."""

    subject = "shunter.command.write-gpu-days"
    reply = Model


class CostFilter(Model):
    """A filter for the costs."""

    model_config = ConfigDict(defer_build=False)

    month: Annotated[str, Field(pattern=r"^[0-9]{4}-(0[1-9]|1[0-2])$")] | None = None
    """As in 2026-01, in UTC. By default, this one."""


class GetCosts(CostFilter, Ask[Costs]):
    """A client's spending in a month."""

    subject = "shunter.query.costs"
    reply = Costs


class GetUsage(CostFilter, AcrossClients, Ask[MonthsUsage]):
    """A month's calls, tokens and GPU time, by caller, model and day."""

    subject = "shunter.query.usage"
    reply = MonthsUsage


class ListSpeeds(Ask[Page[ModelSpeed]]):
    """The speeds of those of these models that have been called."""

    subject = "shunter.query.speeds"
    reply = Page[ModelSpeed]

    models: tuple[str, ...]


class MoneyVerdict(Model):
    """With neither field, the money is reserved."""

    needs_leave: SpendAction | None = None
    failure: Failure | None = None


class ReserveMoney(Ask[MoneyVerdict]):
    """Hold money back for an attempt at a coding job, until the job's lane says what it cost."""

    subject = "shunter.command.reserve"
    reply = MoneyVerdict

    task: Id
    job: Id
    attempt: int
    agent: Id
    project: Id
    priority: Priority
    usd: Annotated[Usd, Field(gt=0)]


class ApprovalFilter(Paged):
    """A filter for the list of approvals."""

    id: Annotated[str, Field(max_length=100)] | None = None
    state: ApprovalState | None = None
    task: Id | None = None


class ListApprovals(ApprovalFilter, Ask[Page[ApprovalView]]):
    """A client's requests and notes: the pending ones oldest first, and otherwise newest first."""

    subject = "shunter.query.approvals"
    reply = Page[ApprovalView]


class ApprovalVerdict(Model):
    """The result of an answer to an approval."""

    verdict: Literal["accepted", "too_late", "no_such_approval", "invalid"]
    problem: str | None = None
    approval: ApprovalView | None = None


class DecideApproval(Ask[ApprovalVerdict]):
    """Answer a request. Only the first answer counts."""

    subject = "shunter.command.approval"
    reply = ApprovalVerdict

    id: str
    answer: Answer


class CallVerdict(Model):
    """The result of checking a call."""

    problem: str | None = None


class CheckCall(Ask[CallVerdict]):
    """Checks that a person's edit of a call could run as it is written. Nothing is stored."""

    subject = "shunter.query.call"
    reply = CallVerdict

    task: Id
    tool: str
    arguments: Json


class ListKnowledge(Ask[Page[KnowledgeView]]):
    """A client's sources of knowledge."""

    subject = "shunter.query.knowledge"
    reply = Page[KnowledgeView]


class MemoryFilter(Paged):
    """A filter for the list of memories."""

    project: Id | None = None
    """Only what this project's goals can recall."""
    query: str | None = None


class ListMemories(MemoryFilter, Ask[Page[Memory]]):
    """A client's memories, newest first."""

    subject = "shunter.query.memories"
    reply = Page[Memory]


class DeleteMemory(Ask[Page[Memory]]):
    """Forget something. The reply lists what was deleted."""

    subject = "shunter.command.forget"
    reply = Page[Memory]

    id: Annotated[int, Field(ge=0, lt=2**63)]


class DeleteMemoriesOf(Ask[Page[Memory]]):
    """Forget all that a task has stored. The reply lists what was deleted."""

    subject = "shunter.command.forget-task"
    reply = Page[Memory]

    task: Id


class DeleteEditsOf(Ask[Model]):
    """Delete a task's commits from the mirrors, apart from those on a result branch."""

    subject = "shunter.command.forget-edits"
    reply = Model

    task: Id


class ForgetClient(Ask[Model]):
    """Delete a removed client's memories and mirrors."""

    subject = "shunter.command.forget-client"
    reply = Model


class ForgetCaches(Ask[Model]):
    """Delete the saved slots that hold a task's or a call's text. Without `scope`, a client's."""

    subject = "shunter.command.forget-caches"
    reply = Model

    scope: Scope | None = None


class PruneBranches(Ask[Page[ResultBranch]]):
    """Delete a project's old result branches. The reply lists them."""

    subject = "shunter.command.prune"
    reply = Page[ResultBranch]

    project: Id
    pruning: Pruning


class ListCopies(Ask[Page[Copy]]):
    """The tasks whose prompts may hold this one's text: its forks, and later turns."""

    subject = "shunter.query.copies"
    reply = Page[Copy]

    task: Id


class ReadArchive(Paged, Ask[Page[ArchivedEvent]]):
    """A task's events, oldest first."""

    subject = "shunter.query.archive"
    reply = Page[ArchivedEvent]

    task: Scope


class ListDeadLetters(Paged, Ask[Page[DeadLetterView]]):
    """A client's dead letters, newest first."""

    subject = "shunter.query.dead-letters"
    reply = Page[DeadLetterView]

    id: Annotated[int, Field(ge=0, lt=2**63)] | None = None


ASKS = (
    CancelTask,
    SteerTask,
    ListTasks,
    CountTasks,
    ListAiLog,
    ListModels,
    QueryOllama,
    ListGpus,
    HoldGpu,
    GetCosts,
    GetUsage,
    ListSpeeds,
    ReserveMoney,
    CancelGpuWork,
    FindProgram,
    WriteGpuDays,
    ListApprovals,
    DecideApproval,
    CheckCall,
    ListKnowledge,
    ListMemories,
    DeleteMemory,
    DeleteMemoriesOf,
    DeleteEditsOf,
    ForgetClient,
    ForgetCaches,
    PruneBranches,
    ListCopies,
    ReadArchive,
    ListDeadLetters,
)
