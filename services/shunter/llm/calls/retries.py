"""Decides what follows a failed attempt: another model, another try, or the end."""

import sys
from dataclasses import dataclass

from shunter.engine.effect_state import EffectState
from shunter.prompting.tokens import TOO_LONG
from shunter_schemas import Failure, LlmRequested

from ..decide import failed_with, refused_tools, retries
from ..faults import NO_NATIVE_TOOLS, OUTAGES, Fault, is_about_the_limit, refuses_images

MAX_REPAIRS = 2
_LONGEST_WAIT = 30.0


@dataclass(frozen=True)
class RetryPolicy:
    """What the config says of the model on which the attempt failed."""

    model: str
    attempts: int
    first_wait: float
    is_free: bool
    is_local: bool

    def outwaits_outages(self, request: LlmRequested) -> bool:
        return self.is_local and request.priority == "background"


def wait_before_retry(
    request: LlmRequested, state: EffectState, fault: Fault, policy: RetryPolicy, *, was_sent: bool
) -> float | None:
    """Seconds until the next attempt on this model, or None if there is to be none."""
    if request.outside and was_sent and not fault.is_outage:
        return None  # The server has had the request, so it is for the caller to ask again.
    if _another_prompt_may_work(request, state, fault, policy):
        return 0
    if not fault.retry:
        return None
    if fault.failure.kind == "unparsable":
        return 0 if state.count("unparsable") < MAX_REPAIRS else None
    if fault.failure.code == NO_NATIVE_TOOLS and not refused_tools(state, policy.model):
        return 0
    is_endless = fault.is_outage and policy.outwaits_outages(request)
    earlier = _failures_like(state, fault, policy.model)
    if earlier + 1 >= (sys.maxsize if is_endless else policy.attempts):
        return None
    if fault.wait is not None:
        return fault.wait
    return min(policy.first_wait * 2.0 ** min(earlier, 16), _LONGEST_WAIT)


def final_failure(state: EffectState, fault: Fault, model: str) -> Failure:
    failure = fault.failure
    if failure.kind in ("refused", "needs_approval", "over_budget"):
        return failure
    count = len(state.failed_attempts) + 1
    tries = f" after {count} attempts" if count > 1 else ""
    message = f'Model "{model}" gave no usable reply{tries}. {failure.message}'
    return failure.model_copy(update={"message": message})


def _another_prompt_may_work(
    request: LlmRequested, state: EffectState, fault: Fault, policy: RetryPolicy
) -> bool:
    """Whether to try once more without the images, or the output limit, that were refused."""
    was_blind = any(refuses_images(retry.failure) for retry in retries(state))
    if request.chat.has_images and refuses_images(fault.failure) and not was_blind:
        return True
    is_first_limit = is_about_the_limit(fault.failure) and not failed_with(state, TOO_LONG)
    return policy.is_free and is_first_limit


def _failures_like(state: EffectState, fault: Fault, model: str) -> int:
    """Outages and the model's own failures are counted apart."""
    return sum(
        retry.model == model
        and retry.failure.kind in ("request_failed", "rate_limited")
        and (retry.failure.code in OUTAGES) == fault.is_outage
        for retry in retries(state)
    )
