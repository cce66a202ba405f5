"""Routes for clients."""

from fastapi import APIRouter, Request

from shunter.base.errors import StateConflict
from shunter.base.parsing import parse_as
from shunter.bus.changes import record_change
from shunter.bus.queries import request_timeout
from shunter.config.root import DEFAULT_CLIENT
from shunter_schemas import (
    ClientAdded,
    ClientChange,
    ClientChanged,
    ClientRemoved,
    ClientView,
    Id,
    NewClient,
    Page,
)
from shunter_schemas.changes import SYSTEM

from ..auth.identity import Who
from ..context import Bus, body_of, json_body

router = APIRouter()


@router.get("/clients")
async def list_clients(who: Who, bus: Bus) -> Page[ClientView]:
    """The clients that the caller can act for."""
    clients = bus.admission.clients
    async with request_timeout():
        found = [await clients.get(who.confined_to)] if who.confined_to else await clients.all()
    return Page[ClientView](items=tuple(found))


@router.post("/clients", status_code=201, openapi_extra=body_of(NewClient))
async def add_client(who: Who, bus: Bus, request: Request) -> ClientView:
    """Add a client. Doing so again changes nothing."""
    new = parse_as(NewClient, await json_body(request), '{"name": "acme"}')
    async with request_timeout():
        client = await bus.admission.clients.add(new.name)
        if client.created_at:
            added = ClientAdded(name=new.name, by=who.label)
            await record_change(bus.log, new.name, added, once=new.name)
    return client


@router.patch("/clients/{name}", openapi_extra=body_of(ClientChange))
async def change_client(who: Who, bus: Bus, name: Id, request: Request) -> ClientView:
    """Disable a client, or enable it again. Its data stays, and its open tasks go on."""
    change = parse_as(ClientChange, await json_body(request), '{"enabled": false}')
    async with request_timeout():
        client = await bus.admission.clients.set_enabled(name, change.enabled)
        changed = ClientChanged(name=name, enabled=change.enabled, by=who.label)
        await record_change(bus.log, name, changed)
    return client


@router.delete("/clients/{name}", status_code=202)
async def remove_client(who: Who, bus: Bus, name: Id) -> ClientView:
    """Erase a disabled client, with all its data but the sums that it spent. Its name stays."""
    clients = bus.admission.clients
    async with request_timeout():
        if (client := await clients.stored(name)) and client.removed_at:
            return client
        if name == DEFAULT_CLIENT:
            raise StateConflict(f'Client "{name}" can\'t be removed.')
        if (await clients.get(name)).enabled:
            raise StateConflict(f'Client "{name}" is enabled. Disable it first.')
        if count := await bus.admission.unfinished(name):
            raise StateConflict(f'Client "{name}" has open tasks: {count:,}. Cancel them first.')
        # The ailog worker does the rest, also after a crash.
        await record_change(bus.log, SYSTEM, ClientRemoved(name=name, by=who.label), once=name)
        await clients.remove(name)
        return await clients.stored(name) or ClientView(name=name, enabled=False)
