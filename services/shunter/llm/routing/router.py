"""Gathers the facts that routing needs, and only those that could change its choice."""

import asyncio
from dataclasses import replace

from shunter.bus import subjects
from shunter.bus.log import Log
from shunter.config.settings import EffectiveSettings
from shunter.config.tiers import is_local
from shunter.engine.effect_state import EffectState
from shunter.engine.effects import Job
from shunter.prompting.tokens import TOO_LONG, likely_tokens
from shunter.stores.approved import allowance_of
from shunter_schemas import LlmFailed, LlmRequested, LlmRetrying, Principal, Routing

from ..catalog.catalog import Catalog
from ..decide import failed_with, in_task, retries
from ..faults import BROKEN, OUTAGES, SERVER_DOWN, Fault
from ..gpu import status
from .rules import RoutingNeeds, RoutingOptions, route
from .stand_ins import StandIns

_DEMANDING = ("decompose", "plan", "act", "command", "review", "conclude")
_SERVERS_OWN = (*OUTAGES, BROKEN, "stalled", "not_pulled", "does_not_fit")
"""The codes of faults that the same model may not have on another server."""


class Router:
    def __init__(self, log: Log, catalog: Catalog) -> None:
        self._log = log
        self._catalog = catalog
        self._models = catalog.config.models
        self._stand_ins = StandIns(log.nc, catalog)

    async def choices(
        self, job: Job[LlmRequested], settings: EffectiveSettings, caller: Principal | None
    ) -> RoutingOptions:
        models = self._catalog.models
        tiers = {} if job.request.model in models else await self._catalog.tiers()
        tiers = tiers | settings.tiers.model_dump(exclude_none=True)
        allowed = {tier: name for tier, name in tiers.items() if models[name].open_to(caller)}
        # To have no local tier counts as consent to the cloud, and a key's limit gives none.
        if any(map(is_local, allowed)) or (allowed and not any(map(is_local, tiers))):
            tiers = allowed
        choices = RoutingOptions(
            self._models,
            tiers,
            settings,
            consent=settings.cloud_consent,
            may_ask=in_task(job.request),
            in_cloud=frozenset(name for name, model in models.items() if not model.local),
        )
        if choices.may_ask and choices.local and len(tiers) > len(choices.local):
            said = await allowance_of(self._log, job.lane.id)
            refused, consent = said.refusal is not None, said.cloud or choices.consent
            return replace(choices, spending_refused=refused, consent=consent)
        return choices

    async def route(self, job: Job[LlmRequested], choices: RoutingOptions) -> Routing:
        need = self._need(job.request, job.state)
        # Nobody is interrupted to consent for a call that may well work locally.
        may_escalate = choices.cloud_allowed and (need.local_failures or not choices.lacks_consent)
        if need.named is None and choices.local and may_escalate:
            need = replace(need, local_failures=await self._failures_in_task(job))
        if need.named is None and len({choices.tiers[tier] for tier in choices.local}) > 1:
            need = await self._with_queues(need, choices)
        routing = route(need, choices)
        if not self._models[routing.model].also:
            return routing
        failed = {retry.model for retry in retries(job.state) if retry.model}
        return routing.model_copy(
            update={"model": await self._stand_ins.soonest(routing.model, failed)}
        )

    def has_stand_in(self, model: str) -> bool:
        return any(
            model == name or model in own.also for name, own in self._models.items() if own.also
        )

    def has_untried_stand_in(self, state: EffectState, failed: LlmRetrying) -> bool:
        """Whether the same model is on a server that the call hasn't been to."""
        tried = {failed.model, *(retry.model for retry in retries(state))}
        groups = (self._stand_ins.of(name) for name, own in self._models.items() if own.also)
        untried = any(failed.model in group and set(group) - tried for group in groups)
        return untried and failed.failure.code in _SERVERS_OWN

    def has_another(
        self,
        request: LlmRequested,
        state: EffectState,
        failed: LlmRetrying,
        choices: RoutingOptions,
    ) -> bool:
        """Whether an outage or a prompt's size sends the call to a model that it hasn't been to."""
        if failed.failure.code not in (*OUTAGES, TOO_LONG):
            return False
        state = state.after(failed)
        tried = {retry.model for retry in retries(state)}
        try:
            return route(self._need(request, state), choices).model not in tried
        except Fault:
            return False

    def _need(self, request: LlmRequested, state: EffectState) -> RoutingNeeds:
        models = self._models
        servers = {
            models[name].server for name in failed_with(state, SERVER_DOWN) if name in models
        }
        down = {name for name, model in models.items() if model.server in servers}
        down |= failed_with(state, *OUTAGES) & set(models)
        return RoutingNeeds(
            tokens=likely_tokens(request.chat),
            priority=request.priority,
            complexity=request.complexity,
            topic=request.topic,
            named=request.model,
            preferred=request.tier,
            demanding=request.action in _DEMANDING and not request.unattended,
            local_failures=sum(map(_is_local_failure, retries(state))),
            down=frozenset(name for name in down if down.issuperset(models[name].also)),
            too_small=failed_with(state, TOO_LONG),
        )

    async def _failures_in_task(self, job: Job[LlmRequested]) -> int:
        count = 0
        for kind in (LlmRetrying, LlmFailed):
            filter = subjects.events(job.message.client, job.message.subject, type=kind.type)
            async for entry in self._log.read(filter):
                event = (await self._log.envelope(entry)).data
                count += isinstance(event, LlmRetrying | LlmFailed) and _is_local_failure(event)
        return count

    async def _with_queues(self, need: RoutingNeeds, choices: RoutingOptions) -> RoutingNeeds:
        local = {choices.tiers[tier] for tier in choices.local}
        holding = (device for device in self._catalog.devices if local & set(device.models))
        views = await asyncio.gather(
            *(status.ask_owner(self._log.nc, device, in_full=False) for device in holding)
        )
        queued = {name: model for view in views for model in view.models for name in model.models}
        loaded = frozenset(name for name, m in queued.items() if m.state in ("loading", "loaded"))
        waits = {name: model.expected_wait_seconds for name, model in queued.items()}
        return replace(need, loaded=loaded, waits=waits)


def _is_local_failure(report: LlmRetrying | LlmFailed) -> bool:
    """An outage and a prompt's size have rules of their own."""
    failure = report.failure
    blamed = failure.kind in ("request_failed", "rate_limited", "unparsable")
    return is_local(report.tier) and blamed and failure.code not in (*OUTAGES, "busy", TOO_LONG)
