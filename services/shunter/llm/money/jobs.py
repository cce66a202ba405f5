"""Reserves money for a coding agent that bills elsewhere. The job's lane then says the cost."""

from shunter.bus.queries import Unavailable
from shunter.bus.subjects import LaneId
from shunter.stores.settings_store import SettingsStore
from shunter.stores.task_callers import TaskCallers
from shunter_schemas import MoneyVerdict, ReserveMoney

from ..faults import Fault, not_allowed
from . import budget, decide
from .ledger import Ledger, Reservation


async def reserve_for_job(
    ledger: Ledger | None, store: SettingsStore, callers: TaskCallers, job: ReserveMoney
) -> MoneyVerdict:
    if ledger is None:
        raise Unavailable("The llm worker has no ledger. Set postgres_url.")
    settings, lane = await store.of(job.client, job.project), LaneId(job.client, job.task, job.job)
    caller = await callers.of(lane)
    reservation = Reservation(
        lane, job.attempt, job.agent, job.agent, job.project, job.usd, caller, "job"
    )
    try:
        if caller and not caller.may_use(job.agent, free=False):
            raise not_allowed(caller, job.agent)
        decide.check_price(reservation.model, job.usd, job.priority, settings, "job")
        await budget.reserve(ledger, reservation, job.usd, settings, in_task=True)
    except budget.NeedsApproval as need:
        return MoneyVerdict(needs_leave=need.spend)
    except Fault as fault:
        return MoneyVerdict(failure=fault.failure)
    return MoneyVerdict()
