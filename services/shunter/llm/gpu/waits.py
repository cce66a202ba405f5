"""Says why each call waits, and for about how long."""

import math
from collections import defaultdict
from collections.abc import Iterator

from shunter_schemas import Priority, Wait

from .order import slot_turn_ends
from .residents import Call, ResidentModel
from .scheduler import Blocked, Plan
from .state import Gpu


def explain(gpu: Gpu, plan: Plan, now: float) -> Iterator[tuple[Call, Wait]]:
    """The waiting calls in their order, once the plan's actions have been applied."""
    free_in = defaultdict(float, {t: _until_a_slot(gpu, t, now) for t in gpu.present})
    position = 0
    for blocked in plan.blocked:
        resident, reason = blocked.line.resident, _reason(blocked)
        seconds = max(free_in[resident], _until_its_turn(gpu, blocked, free_in, now))
        for call in blocked.calls:
            position += 1
            expected = round(seconds, 1) if math.isfinite(seconds) else None
            yield (
                call,
                Wait(
                    cause=blocked.cause,
                    reason=reason,
                    position=position,
                    expected_wait_seconds=expected,
                ),
            )
            seconds += resident.call_time.mean / resident.slots
        free_in[resident] = seconds


def backlog_seconds(gpu: Gpu, resident: ResidentModel, now: float) -> float:
    """About how long a call for this model would wait if it came now."""
    calls = [call for call in (*gpu.running, *gpu.waiting) if not call.resident.lease]
    if resident.phase in ("loading", "loaded"):
        ahead = sum(call.resident is resident for call in calls) - resident.slots
        if resident.phase == "loaded" and ahead < 0:
            return 0
        rounds = max(ahead + (resident.phase == "loading"), 0) / resident.slots
        return _until_a_slot(gpu, resident, now) + rounds * resident.call_time.mean
    if resident.size > gpu.capacity - sum(t.size for t in gpu.present if t.fixed or t.lease):
        return gpu.max_wait["background"]
    fits = gpu.used + resident.size <= gpu.capacity
    before = (call.resident for call in calls if not fits or call.resident is resident)
    return resident.swap_seconds + sum(model.call_time.mean / model.slots for model in before)


def _reason(blocked: Blocked) -> str:
    resident, priority = blocked.line.resident, blocked.line.priority
    name = f'{_kind_of(resident).capitalize()} "{resident.name}"'
    others = " and ".join(_described(other, priority) for other in blocked.by)
    match blocked.cause:
        case "slot" if blocked.is_paced:
            return f"{name} reads one line of a batch at a time, so that no chat waits for several."
        case "slot" if resident.slots == 1:
            return f'The slot of {_kind_of(resident)} "{resident.name}" is taken.'
        case "slot":
            return (
                f'All {resident.slots} slots of {_kind_of(resident)} "{resident.name}" are taken.'
            )
        case "loading":
            return f"{name} is being {'given its memory' if resident.lease else 'loaded'}."
        case "held" if not others:
            return f"{name} keeps its slot for a caller that will be back, and whose prompt it has."
        case "held":
            return f"{name} doesn't fit beside {others}, held for a caller that will be back."
        case "memory" if others:
            verb = "is" if len(blocked.by) == 1 else "are"
            return f"{name} needs the memory that {others} {verb} using."
        case "memory":
            return f"{name} needs memory that programs outside the queue are using."
    return f"{name} waits until {others or 'another model'} has had its turn."


def _kind_of(resident: ResidentModel) -> str:
    if resident.lease:
        return "lease"
    return "program" if resident.program else "model"


def _described(resident: ResidentModel, against: Priority) -> str:
    if resident.pinned and against == "background":
        return f'the pinned {_kind_of(resident)} "{resident.name}"'
    if resident.lease or resident.program:
        return f'the {_kind_of(resident)} "{resident.name}"'
    return f'"{resident.name}"'


def _left(mean: float, elapsed: float) -> float:
    """What has run past its usual time is taken to need half as long again."""
    return mean - elapsed if elapsed < mean else elapsed / 2


def _until_a_slot(gpu: Gpu, resident: ResidentModel, now: float) -> float:
    if resident.phase == "loading":
        return _left(resident.load_time.mean, now - resident.since)
    usual = math.inf if resident.lease else resident.call_time.mean
    runs = gpu.runs_on(resident).values()
    return min((0 if run.stopping else _left(usual, now - run.started) for run in runs), default=0)


def _until_its_turn(
    gpu: Gpu, blocked: Blocked, free_in: dict[ResidentModel, float], now: float
) -> float:
    """A caller that keeps coming back is taken to go on until its turn is over."""
    line, resident = blocked.line, blocked.line.resident
    if resident.phase == "loading":
        return 0
    if resident.phase == "loaded" and not blocked.by:
        return slot_turn_ends(gpu, line, now) - now if _keeps_calling(resident) else 0
    if any(other.lease and math.isinf(free_in[other]) for other in blocked.by):
        return math.inf
    if line.priority == "background" and any(other.pinned for other in blocked.by):
        return math.inf
    holds = (hold.until - now for other in blocked.by for hold in gpu.holds_on(other, now))
    in_the_way = max([0, *holds, *(free_in[other] for other in blocked.by)])
    running = max((_until_a_slot(gpu, other, now) for other in blocked.by), default=0)
    one_call = max((other.call_time.mean for other in blocked.by), default=0)
    at_the_latest = max(line.due_at - now + one_call, running)
    goes_on = any(map(_keeps_calling, blocked.by))
    return (at_the_latest if goes_on else min(in_the_way, at_the_latest)) + resident.swap_seconds


def _keeps_calling(resident: ResidentModel) -> bool:
    threads = (resident.threads.get(key or "") for key in resident.in_slots)
    return any(thread and thread.pause is not None for thread in threads)
