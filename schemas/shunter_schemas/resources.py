"""Views of the models, the GPUs and spending."""

from datetime import date
from decimal import Decimal
from typing import Annotated, Literal, TypeAlias

from pydantic import ConfigDict, Field

from .base import Json, Model, Priority, Usd
from .callers import Attribution
from .llm import Wait

GpuActivity: TypeAlias = Literal["load", "unload", "call"]


class ModelView(Model):
    """A name that a call may give as its model."""

    name: str
    model: str
    """The model that it stands for, if it is a tier; else the name itself."""
    served_name: str
    free: bool
    local: bool = True
    """Whether it runs on the user's own machines."""
    context: int | None = None
    ollama: Json | None = None
    """Its entry in the list of its Ollama."""


class GpuModel(Model):
    """A model, as its GPU's queue knows it."""

    name: str
    models: tuple[str, ...]
    """The names in the config that share these weights. None, if another program loaded it."""
    state: Literal["unloaded", "loading", "loaded", "unloading"]
    vram_gb: float
    measured: bool
    """Whether `vram_gb` is what a load really took, and not an estimate."""
    context: int | None
    slots: int
    running: int
    held_seconds: float
    """How much longer it is kept for a caller that will be back."""
    swap_seconds: float | None
    """What loading and unloading it takes. None for a fixed resident."""
    loads: int
    expected_wait_seconds: float = 0
    """For a call that came now."""
    call_seconds: float = 0
    """What a call usually takes."""
    is_program: bool = False
    """Whether it is a program with routes of its own, and no model."""
    pinned: bool = False
    cards: tuple[int, ...] = ()
    """The cards that the queue has chosen for it, if the GPU has several."""


class GpuCall(Attribution):
    """A call that runs on a GPU, or waits for it."""

    client: str
    task: str
    call: str
    model: str
    priority: Priority
    age_seconds: float
    wait: Wait | None
    """None once it runs."""
    lease_gb: float | None = None
    """For a lease of memory, whose name is then in `model`."""
    host: str | None = None
    pid: int | None = None
    """The process that holds a lease, if it has told."""
    batch: str | None = None
    """The batch that the call is a line of."""


class GpuSpan(Attribution):
    """Something that a GPU has done lately, or is still doing."""

    activity: GpuActivity
    model: str
    age_seconds: float
    """How long ago it began."""
    seconds: float
    priority: Priority | None = None
    client: str | None = None
    task: str | None = None
    """For a call of the reader's own: its task, or the scope of a call from the model endpoints."""


class GpuView(Model):
    """A GPU; or the queue of a model that has slots and no GPU."""

    name: str
    vram_gb: float | None
    owner: str | None = None
    """The llm replica that runs its queue. None while no replica does."""
    host: str | None = None
    """The machine that its cards are in, if the queue knows them."""
    used_gb: float = 0
    leased_gb: float = 0
    """The part of `used_gb` that leases have."""
    other_gb: float | None = None
    """What other programs hold, such as a desktop or a game. None if the card can't be read."""
    models: tuple[GpuModel, ...] = ()
    running: tuple[GpuCall, ...] = ()
    queue: tuple[GpuCall, ...] = ()
    """The waiting calls that the scheduler sees, in its order."""
    backlog: int = 0
    """How many more wait: in the log, or for other clients."""
    unavailable: tuple[str, ...] = ()
    """The models that it can't serve now."""
    problems: tuple[str, ...] = ()
    """Servers that are down, models that can't be run, and caches that can't be saved."""
    recent: tuple[GpuSpan, ...] = ()
    """The loads, unloads and calls of the last ten minutes, oldest first; about 1,000 at most."""


class NewGpuLease(Model):
    """The body of `PUT /v1/gpus/{gpu}/leases/{id}`."""

    model_config = ConfigDict(extra="forbid")

    gb: Annotated[float, Field(gt=0, le=10**6)]
    name: Annotated[str, Field(min_length=1, max_length=80)] = "a program"
    """What the calls that wait for it are told, whichever client's they are."""
    priority: Priority = "background"
    preemptible: bool = False
    """Whether it is told to stop when foreground work needs its memory."""
    host: Annotated[str, Field(max_length=255)] | None = None
    pid: Annotated[int, Field(ge=0, lt=2**32)] | None = None
    """The process that holds it, which an operator is shown."""


class GpuLeaseView(NewGpuLease):
    """A lease of a GPU's memory."""

    model_config = ConfigDict(extra="ignore")

    state: Literal["waiting", "granted", "stopping"]
    """A lease that is `stopping` keeps its memory until it is deleted."""
    wait: Wait | None = None
    expires_in_seconds: float
    """Unless it is put again."""
    cards: tuple[int, ...] = ()
    """The cards on which its memory is, once it is granted, if the queue knows the GPU's."""
    variables: dict[str, str] = Field(default_factory=dict)
    """The environment in which a program sees only those cards."""


class CancelledWork(Model):
    """How much was cancelled."""

    calls: int = 0
    tasks: int = 0
    batches: int = 0
    leases: int = 0
    jobs: int = 0
    """The programs that were told to end their jobs."""


class ProgramAddress(Model):
    """The address at which a program runs, or will run."""

    url: str
    state: Literal["running", "starting", "stopped"]
    problem: str | None = None
    """The reason for which its start has failed."""


class Spending(Model):
    """The cost of one model, agent, project or task."""

    name: str | None
    cost_usd: Usd
    calls: int


class DaySpending(Spending):
    """One day's cost of a model, or of an agent that bills elsewhere."""

    day: date | None
    """In UTC. None for what was booked by a release that recorded only the month."""


class UsageTotals(Model):
    """Sums over calls, by the AI log."""

    calls: int
    prompt_tokens: int
    completion_tokens: int
    gpu_seconds: float
    """How long the calls ran on local models."""
    cost_usd: Usd


class CallerUsage(UsageTotals):
    """One caller's month."""

    client: str
    caller: str | None


class ModelUsage(UsageTotals):
    """One model's month."""

    model: str


class DayUsage(UsageTotals):
    """One day, in UTC."""

    day: date


class MonthsUsage(Model):
    """All calls of a month, the free ones too. Each list is None while the AI log is down."""

    by_caller: tuple[CallerUsage, ...] | None = None
    """The most GPU time first."""
    usage_by_model: tuple[ModelUsage, ...] | None = None
    """The most GPU time first."""
    usage_by_day: tuple[DayUsage, ...] | None = None
    """The earliest first."""


class ModelSpeed(Model):
    """A model's speed in its latest calls, with the time that it took to read their prompts."""

    model: str
    call_seconds: float
    tokens_per_second: float | None


class Costs(MonthsUsage):
    """A client's month. A list that is not by day has only the 100 highest items."""

    month: str
    budget_usd: Usd
    """The monthly budget as it is set now, also for a past month, plus `allowed_usd`."""
    allowed_usd: Usd = Decimal(0)
    """What has been spent or reserved under tasks' allowances."""
    spent_usd: Usd
    estimated_usd: Usd
    """The part of `spent_usd` for which a provider reported no usage."""
    reserved_usd: Usd
    """Held back for calls that are running."""
    remaining_usd: Usd
    by_model: tuple[Spending, ...]
    by_agent: tuple[Spending, ...]
    by_project: tuple[Spending, ...]
    by_task: tuple[Spending, ...]
    by_day: tuple[DaySpending, ...] = ()
    """By day and model, the earliest first."""
