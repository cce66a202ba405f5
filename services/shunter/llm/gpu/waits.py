"""Says why each call waits, and for about how long."""

from collections import defaultdict
from collections.abc import Iterator

from shunter_schemas import Wait

from .scheduler import Blocked, Plan
from .state import Call, Gpu, ResidentModel


def explain(gpu: Gpu, plan: Plan, now: float) -> Iterator[tuple[Call, Wait]]:
    """The waiting calls in their order, once the plan's actions have been applied."""
    free_in = defaultdict(float, {t: _until_a_slot(gpu, t, now) for t in gpu.present})
    position = 0
    for blocked in plan.blocked:
        resident, reason = blocked.line.resident, _reason(blocked)
        seconds = max(free_in[resident], _until_loaded(gpu, blocked, free_in, now))
        for call in blocked.calls:
            position += 1
            wait = Wait(
                cause=blocked.cause,
                reason=reason,
                position=position,
                expected_wait_seconds=round(seconds, 1),
            )
            yield call, wait
            seconds += resident.call_time.mean / resident.slots
        free_in[resident] = seconds


def _reason(blocked: Blocked) -> str:
    resident = blocked.line.resident
    name, others = f'"{resident.name}"', " and ".join(f'"{other.name}"' for other in blocked.by)
    match blocked.cause:
        case "slot" if resident.slots == 1:
            return f"The slot of model {name} is taken."
        case "slot":
            return f"All {resident.slots} slots of model {name} are taken."
        case "loading":
            return f"Model {name} is being loaded."
        case "held":
            return f"Model {name} doesn't fit beside {others}, held for a caller that will be back."
        case "memory" if others:
            return f"Model {name} needs the memory that {others} is using."
    return f"Model {name} waits until {others or 'another model'} has had its turn."


def _until_a_slot(gpu: Gpu, resident: ResidentModel, now: float) -> float:
    if resident.phase == "loading":
        return max(resident.since + resident.load_time.mean - now, 0)
    runs = gpu.runs_on(resident).values()
    ends = (now if run.stopping else run.started + resident.call_time.mean for run in runs)
    return max(min(ends, default=now) - now, 0)


def _until_loaded(
    gpu: Gpu, blocked: Blocked, free_in: dict[ResidentModel, float], now: float
) -> float:
    if blocked.cause == "slot" or blocked.line.resident.phase == "loading":
        return 0
    holds = (hold.until - now for other in blocked.by for hold in gpu.holds_on(other, now))
    in_the_way = max([0, *holds, *(free_in[other] for other in blocked.by)])
    one_call = max((other.call_time.mean for other in blocked.by), default=0)
    at_the_latest = max(blocked.line.due_at - now, 0) + one_call
    return min(in_the_way, at_the_latest) + blocked.line.resident.swap_seconds
