"""The models that a caller may name."""

from shunter.bus.queries import ask
from shunter.config.models import TIERS
from shunter_schemas import ListModels, ModelView

from ..adapters import as_model
from ..auth.rights import Identity
from ..context import GatewayContext
from .calls import AUTO


async def models_for(who: Identity, bus: GatewayContext) -> list[ModelView]:
    """The models, the tiers that are set for its client, `auto`, and the agent."""
    listed = (await ask(bus.log.nc, ListModels(client=who.client))).items
    own = [m for m in listed if who.principal.may_use(m.model, m.served_name, free=m.free)]
    routed = [ModelView(name=AUTO, model=AUTO, served_name=AUTO, free=True)]
    names = await as_model.names_for(who, bus)
    agents = [ModelView(name=name, model=name, served_name=name, free=True) for name in names]
    return own + routed * any(model.name in TIERS for model in own) + agents
