"""Routes for the deliveries that a webhook's receiver has not taken."""

from typing import Annotated

from fastapi import APIRouter, Path, Query

from shunter.base.errors import NotFound
from shunter.bus.queries import request_timeout
from shunter.stores.outbox import Outbox
from shunter_schemas import Page, Paged, WebhookDelivery

from ..auth.identity import Who
from ..auth.rights import Identity
from ..context import Bus

router = APIRouter()


@router.get("/webhook-deliveries")
async def list_deliveries(
    who: Who, bus: Bus, paged: Annotated[Paged, Query()]
) -> Page[WebhookDelivery]:
    """List the deliveries that are still being tried, and those that were given up."""
    async with request_timeout():
        return await Outbox(bus.log).page(*_reach(who), paged)


@router.post("/webhook-deliveries/{id}/resend", status_code=202)
async def resend_delivery(
    who: Who, bus: Bus, id: Annotated[str, Path(pattern="^[A-Za-z0-9_]{1,80}$")]
) -> WebhookDelivery:
    """Try it at once, and then as patiently as a new one."""
    async with request_timeout():
        if delivery := await Outbox(bus.log).resend(*_reach(who), id):
            return delivery
    raise NotFound(f'There is no delivery "{id}". Its receiver may have taken it.')


def _reach(who: Identity) -> tuple[str, str]:
    """A client's admin sees only the client's own webhook."""
    return ("*", who.named or "*") if who.has("clients") else ("client", who.client)
