"""A call's place in a GPU's queue, from its arrival until its slot is free again."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from shunter.bus.subjects import LaneId
from shunter_schemas import Attribution, Priority, Wait

from ..faults import Fault
from .history import Span
from .instances import LoadRequest
from .residents import Call, ResidentModel


@dataclass(eq=False)
class Ticket:
    lane: LaneId
    model: str
    priority: Priority
    since: float
    preemptible: bool
    booked_to: Attribution
    thread: str | None = None
    tokens: int = 0
    has_stand_in: bool = False
    """The same model is on another server too, so it need not wait for this one."""
    lease: ResidentModel | None = None
    """Set if it asks for memory, and for no model."""
    load: LoadRequest = field(default_factory=LoadRequest)
    unloads: bool | None = None
    """Whether its model is to be unloaded afterwards. None if the call doesn't say."""
    inherited: bool = False
    """It runs in the replica that led the queue before."""
    arrived: float = field(default_factory=time.monotonic)

    call: Call | None = None
    """Set while the scheduler knows of it."""
    wait: Wait | None = None
    admitted: bool = False
    num_ctx: int | None = None
    """What it must tell Ollama, to be served by the load that the queue has chosen."""
    span: Span | None = None
    """Its time on the GPU."""
    fault: Fault | None = None
    """It will not be admitted."""
    void: bool = False
    """The call may have ended, or the queue has moved to another replica."""
    preempted: bool = False
    on_preempt: Callable[[], None] = lambda: None
    news: asyncio.Event = field(default_factory=asyncio.Event)

    def waits(self, wait: Wait) -> None:
        if self.wait is None or self.wait.cause != wait.cause:
            self.news.set()
        self.wait = wait

    def admit(self, num_ctx: int | None, span: Span) -> None:
        self.admitted, self.num_ctx, self.wait, self.span = True, num_ctx, None, span
        self.news.set()

    def refuse(self, fault: Fault) -> None:
        self.fault = fault
        self.news.set()

    def make_void(self) -> None:
        self.void = True
        self.news.set()

    def preempt(self) -> None:
        self.preempted = True
        self.on_preempt()
