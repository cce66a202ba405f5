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
    """Whether the model is on another server too, so that the call need not wait for this one."""
    lease: ResidentModel | None = None
    """The memory that is asked for, if the ticket is for no model."""
    load: LoadRequest = field(default_factory=LoadRequest)
    keep_seconds: float | None = None
    """How long its model is to stay loaded afterwards. None if the call doesn't say."""
    peer: tuple[str, int] | None = None
    """The address and port that an outside call comes from."""
    in_batch: str | None = None
    holder: tuple[str | None, int | None] = None, None
    """The host and the process that hold a lease."""
    inherited: bool = False
    """Whether the call runs elsewhere: in the replica that led before, or in a program."""
    arrived: float = field(default_factory=time.monotonic)

    call: Call | None = None
    """The call as the scheduler sees it, while that knows of it."""
    wait: Wait | None = None
    admitted: bool = False
    num_ctx: int | None = None
    """The context that the call must ask Ollama for, to get the load that the queue has chosen."""
    span: Span | None = None
    """The call's time on the GPU."""
    fault: Fault | None = None
    """The reason for which the call will not be admitted."""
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
