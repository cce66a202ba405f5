"""The models that a caller may name."""

from shunter.bus.queries import ask
from shunter.config.models import TIERS
from shunter_schemas import ListModels, ModelView

from ..auth.rights import Identity
from ..context import GatewayContext
from .calls import AUTO


async def models_for(who: Identity, bus: GatewayContext) -> list[ModelView]:
    """The models, the tiers that are set for its client, and `auto`."""
    listed = (await ask(bus.log.nc, ListModels(client=who.client))).items
    own = [m for m in listed if who.principal.may_use(m.model, m.served_name, free=m.free)]
    routed = [ModelView(name=AUTO, model=AUTO, served_name=AUTO, free=True)]
    return own + routed * any(model.name in TIERS for model in own)
