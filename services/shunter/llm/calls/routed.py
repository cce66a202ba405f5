"""Gives a call its model, and refuses one that no model may serve."""

from contextlib import suppress
from dataclasses import dataclass, replace

from shunter.bus.subjects import NOBODY
from shunter.config.settings import EffectiveSettings
from shunter.engine.effects import Job
from shunter.protocols import APIS, with_chat
from shunter_schemas import LlmRequested, LlmRouted, Principal, Routing, Wait

from ..catalog.models import Model
from ..faults import Fault, in_ollamas_cloud, not_allowed
from ..inbound import exchanges, managing
from ..inbound.link import CallerGone, CallerLink
from ..routing.rules import RoutingOptions
from .gates import come_back_later
from .services import Services


@dataclass(frozen=True)
class RoutedCall:
    """A call, and all that is known once it has its model."""

    job: Job[LlmRequested]
    model: Model
    routing: Routing
    settings: EffectiveSettings
    choices: RoutingOptions
    caller: Principal | None
    link: CallerLink | None
    """The link to an outside call's gateway, or None for a task's own call."""

    @property
    def request(self) -> LlmRequested:
        return self.job.request

    @property
    def party(self) -> str:
        """The calls that share one part of a queue's slots."""
        caller = self.caller.name if self.caller and self.request.outside else ""
        return f"{self.job.message.client}/{caller}/{self.model.name}"


def manages(request: LlmRequested) -> bool:
    """Whether the call changes what a server has, and runs no model."""
    return request.outside is not None and APIS[request.outside.api].manages


async def route_call(
    services: Services, job: Job[LlmRequested], link: CallerLink | None
) -> RoutedCall:
    """Choose the call's model. Raises a Fault if none may serve it, RetryLater, or CallerGone."""
    request = job.request
    if request.reply_to.queue == NOBODY and not request.outside:
        raise CallerGone  # A stored outside call, from before they had this field.
    if link and request.outside and request.outside.textless and not link.direct:
        job = replace(job, request=with_chat(request, await link.body()))
    client = job.message.client
    try:
        settings = await services.settings.of(client, request.project)
        call = await _route(services, job, link, settings)
        if call.model.local and call.model.free:
            return call
        # Consent and budgets must be those of this moment.
        current = await services.settings.of(client, request.project, fresh=True)
        return call if current == settings else await _route(services, job, link, current)
    except Fault as fault:
        if fault.server_is_down and request.priority == "background":
            # Only its server knows the model, as when Shunter has started before it.
            wait = Wait(cause="server_down", reason=fault.failure.message)
            await come_back_later(job, request.model or "auto", wait)
        raise


async def _route(
    services: Services, job: Job[LlmRequested], link: CallerLink | None, settings: EffectiveSettings
) -> RoutedCall:
    catalog, request = services.catalog, job.request
    caller = request.outside.caller if request.outside else None
    caller = caller or await services.callers.of(job.lane.id)
    if request.outside and link and manages(request):
        model = await managing.model_for(catalog, request.outside.api, await link.body(), caller)
        job.held.callback(managing.notice_change, catalog, services.owned, model)
        no_choices = RoutingOptions({}, {}, settings)
        return RoutedCall(job, model, Routing(model=model.name), settings, no_choices, caller, link)
    if request.model:
        name = await catalog.resolve(request.model)
        if name != request.model:
            job = replace(job, request=request.model_copy(update={"model": name}))
    choices = await services.router.choices(job, settings, caller)
    routing = await _earlier_routing(services, job, choices)
    routing = routing or await services.router.route(job, choices)
    model = catalog.models[routing.model]
    if caller and not model.open_to(caller):
        raise not_allowed(caller, model.name)
    if model.local and (await model.details()).get("remote_host"):
        raise in_ollamas_cloud(model.name)
    if request.outside:
        await exchanges.check(request, model)
    return RoutedCall(job, model, routing, settings, choices, caller, link)


async def _earlier_routing(
    services: Services, job: Job[LlmRequested], choices: RoutingOptions
) -> Routing | None:
    """The choice that brought the call to this queue, if it still stands."""
    routed = job.state.requeued
    if not isinstance(routed, LlmRouted):
        return None
    with suppress(Fault):  # Another replica may have found the model on a server.
        await services.catalog.resolve(routed.model)
    cloud = routed.model in choices.in_cloud
    is_barred = cloud and (choices.cloud_barred or choices.settings.cloud == "never")
    if is_barred or routed.model not in services.catalog.models:
        return None
    return Routing(model=routed.model, tier=routed.tier, reason=routed.reason, cloud=cloud)
