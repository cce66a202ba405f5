"""A GPU in simulated time, driven by the real scheduler or by a stand-in for another policy."""

import heapq
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

from shunter.llm.decide import MAX_PREEMPTIONS
from shunter.llm.gpu.residents import Call, ResidentModel
from shunter.llm.gpu.scheduler import Plan, schedule
from shunter.llm.gpu.state import Action, Gpu, Load, Preempt, Start, Unload
from shunter_schemas import Priority

Policy = Callable[[Gpu, float], Plan]

UNLOAD_SECONDS = 1.0
TOKEN_SECONDS = 0.01


@dataclass(eq=False)
class Request:
    resident: ResidentModel
    priority: Priority
    seconds: float
    client: str = "default"
    caller: str | None = None
    back: bool | None = False
    then: Callable[[], None] = lambda: None
    thread: str | None = None
    tokens: int = 0
    """The size of its prompt, which must be read unless its thread is cached or saved."""
    preemptible: bool = True
    calls_in_mid_job: "Request | None" = None
    """A request that it makes once it runs. Its own time begins when that has ended."""
    within: ResidentModel | None = None

    asked: float = math.nan
    starts: list[float] = field(default_factory=list)
    ended: float | None = None
    call: Call | None = None

    @property
    def wait(self) -> float:
        """Until the start of the attempt that was not preempted."""
        return self.starts[-1] - self.asked


class Simulator:
    def __init__(
        self,
        gpu: Gpu,
        load_seconds: Mapping[ResidentModel, float],
        policy: Policy = schedule,
        token_seconds: float = TOKEN_SECONDS,
    ) -> None:
        self.gpu = gpu
        self.now = 0.0
        self.requests: list[Request] = []
        self.loads = 0
        self.prompts_read = 0
        self._token_seconds = token_seconds
        self._cached: dict[ResidentModel, set[str | None]] = defaultdict(set)
        self._saved: set[str | None] = set()
        self.on_action: Callable[[Action], None] = lambda _: None
        """Sees each action before it is applied."""
        self._load_seconds = load_seconds
        self._policy = policy
        self._open: dict[Call, Request] = {}
        self._agenda: list[tuple[float, int, Callable[[], None]]] = []
        self._order = itertools.count()

    def after(self, seconds: float, happening: Callable[[], None]) -> None:
        heapq.heappush(self._agenda, (self.now + seconds, next(self._order), happening))

    def ask(self, request: Request) -> None:
        request.asked = self.now
        self.requests.append(request)
        self._queue(request)

    def cancel(self, request: Request) -> None:
        if request.call in self._open:
            del self._open[request.call]
            self.gpu.left(request.call, self.now)
            self._end_lease(request.call)

    def run(self, until: float = math.inf) -> None:
        """Until that time, or until nothing is left to happen."""
        while True:
            plan = self._policy(self.gpu, self.now)
            for action in plan.actions:
                self.on_action(action)
                self.gpu.apply(action, self.now)
                self._carry_out(action)
            due = self._agenda[0][0] if self._agenda else math.inf
            soonest = min(due, plan.again_at)
            if soonest >= until:
                return
            self.now = soonest
            if due == soonest:
                heapq.heappop(self._agenda)[2]()

    def _queue(self, request: Request) -> None:
        preemptible = request.priority == "background" and len(request.starts) < MAX_PREEMPTIONS
        request.call = call = Call(
            request.resident, request.priority, request.client, request.asked, request.caller,
            preemptible and request.preemptible, request.thread, request.tokens,
        )  # fmt: skip
        self._open[call] = request
        self.gpu.arrived(call, self.now)
        if request.within:
            self.gpu.lenders[call] = request.within

    def _carry_out(self, action: Action) -> None:
        match action:
            case Start(call):
                self._open[call].starts.append(self.now)
                is_saved = call.thread is not None and call.thread in self._saved
                reading = self._read(call)
                finish = partial(self._finish, call, None if is_saved else reading)
                work = partial(self.after, reading + self._open[call].seconds, finish)
                if inner := self._open[call].calls_in_mid_job:
                    inner.within, inner.then = call.resident, work
                    self.after(1, partial(self.ask, inner))
                else:
                    work()
            case Preempt(call):
                self.after(0.1, partial(self._requeue, call))
            case Load(resident) | Unload(resident) if resident.lease:
                self.gpu.moved(resident, self.now)
                self.after(0, lambda: None)
            case Load(resident):
                self.loads += 1
                self.after(self._load_seconds[resident], lambda: self.gpu.moved(resident, self.now))
            case Unload(resident):
                self._cached.pop(resident, None)
                self.after(UNLOAD_SECONDS, lambda: self.gpu.moved(resident, self.now))

    def _read(self, call: Call) -> float:
        """The seconds for the call's prompt. A restore is charged for its save too."""
        resident, cached = call.resident, self._cached[call.resident]
        if call.thread and call.thread in cached:
            return 0
        if not resident.keeps_prompts:
            cached.clear()
        cached.add(call.thread)
        if call.thread and call.thread in self._saved:
            return call.tokens * (resident.save_rate.mean + resident.restore_rate.mean)
        if resident.saves_prompts:
            self._saved.add(call.thread)
        self.prompts_read += 1
        return call.tokens * self._token_seconds

    def _finish(self, call: Call, reading: float | None) -> None:
        if request := self._open.pop(call, None):
            request.ended = self.now
            self.gpu.finished(call, self.now, back=request.back, prompt_seconds=reading)
            self._end_lease(call)
            request.then()

    def _end_lease(self, call: Call) -> None:
        if call.resident.lease:
            self.gpu.residents.remove(call.resident)

    def _requeue(self, call: Call) -> None:
        if request := self._open.pop(call, None):
            self.gpu.left(call, self.now)
            self._queue(request)


def first_come_first_served(gpu: Gpu, now: float) -> Plan:
    return _in_order(gpu, now, list(gpu.waiting))


def grouped_by_model(gpu: Gpu, now: float) -> Plan:
    """Calls for a loaded model go first, as in Ollama. It leaves when none is queued for it."""
    calls = sorted(gpu.waiting, key=lambda call: call.resident.phase != "loaded")
    return _in_order(gpu, now, calls, overtake=True)


def _in_order(gpu: Gpu, now: float, calls: list[Call], *, overtake: bool = False) -> Plan:
    """Both stand-ins keep together what fits, and evict the model that was used longest ago."""
    plan, wanted = Plan(again_at=math.inf), set()
    free = {resident: resident.slots - len(gpu.runs_on(resident)) for resident in gpu.residents}
    for call in calls:
        wanted.add(resident := call.resident)
        if resident.phase == "loaded" and free[resident]:
            free[resident] -= 1
            plan.actions.append(Start(call))
        elif not (overtake and resident.phase == "loaded"):
            moving = any(other.phase in ("loading", "unloading") for other in gpu.residents)
            if resident.phase == "unloaded" and not moving:
                idle = [t for t in gpu.present if t not in wanted and not gpu.runs_on(t)]
                missing = gpu.used + resident.size - gpu.capacity
                if missing <= 0:
                    plan.actions.append(Load(resident, None))
                elif sum(other.size for other in idle) >= missing:
                    plan.actions.append(Unload(min(idle, key=lambda t: t.last_used), resident))
            break
    return plan
