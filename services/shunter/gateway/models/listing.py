"""The models that a caller may name."""

from shunter.bus.queries import ask
from shunter.config.models import TIERS
from shunter_schemas import ListModels, ModelView

from ..adapters import as_model
from ..auth.rights import Identity
from ..context import GatewayContext
from .calls import AUTO


async def usable_models(who: Identity, bus: GatewayContext) -> list[ModelView]:
    """The models, and the tiers that are set for the caller's client."""
    listed = (await ask(bus.log.nc, ListModels(client=who.client))).items
    return [m for m in listed if who.principal.may_use(m.model, m.served_name, free=m.free)]


async def models_for(who: Identity, bus: GatewayContext) -> list[ModelView]:
    """The models that the caller may use, with `auto` and the agent."""
    own = await usable_models(who, bus)
    routed = [ModelView(name=AUTO, model=AUTO, served_name=AUTO, free=True)]
    names = await as_model.names_for(who, bus)
    agents = [ModelView(name=name, model=name, served_name=name, free=True) for name in names]
    return own + routed * any(model.name in TIERS for model in own) + agents
