"""Routes for clients, projects, keys and sign-in links."""

import uuid
from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, Header, HTTPException, Request, Response

from shunter.base.errors import Invalid
from shunter.base.parsing import parse_as
from shunter.config.projects import ProjectConfig
from shunter.config.root import DEFAULT_CLIENT
from shunter.stores.access.keys import Keys
from shunter.stores.access.projects import table_of
from shunter_schemas import (
    ClientChange,
    ClientView,
    Id,
    IssuedKey,
    KeyView,
    NewClient,
    NewKey,
    Page,
    ProjectView,
    SignInLink,
)

from ..auth.identity import Who, with_priority
from ..auth.sessions import SessionOwner
from ..context import Bus, body_of, json_body, request_timeout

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
        return await bus.admission.clients.add(new.name)


@router.patch("/clients/{name}", openapi_extra=body_of(ClientChange))
async def change_client(who: Who, bus: Bus, name: Id, request: Request) -> ClientView:
    """Disable a client, or enable it again. Its data stays, and its open tasks go on."""
    change = parse_as(ClientChange, await json_body(request), '{"enabled": false}')
    async with request_timeout():
        return await bus.admission.clients.set_enabled(name, change.enabled)


@router.get("/projects")
async def list_projects(who: Who, bus: Bus) -> Page[ProjectView]:
    """The client's projects. A caller who is not acting for one client gets all."""
    client = who.confined_to or who.named
    async with request_timeout():
        projects = await bus.admission.projects.all()
    views = (
        ProjectView(
            name=name,
            source="config" if name in bus.config.projects else "api",
            table=table_of(project) if who.has("system") else None,
        )
        for name, project in projects.items()
        if client in (None, *project.clients)
    )
    return Page[ProjectView](items=tuple(views))


@router.put("/projects/{name}", openapi_extra=body_of(ProjectConfig))
async def put_project(who: Who, bus: Bus, name: Id, request: Request) -> ProjectView:
    """Add a project, or replace one that was added. Every worker has it at once."""
    project = parse_as(ProjectConfig, await json_body(request), '{"path": "/srv/app"}')
    if "clients" not in project.model_fields_set:
        project = project.model_copy(update={"clients": (who.client,)})
    async with request_timeout():
        for client in project.clients:
            await bus.admission.clients.get(client, Invalid)
        await bus.admission.projects.put(name, project)
    return ProjectView(name=name, source="api", table=table_of(project))


@router.delete("/projects/{name}", status_code=204)
async def remove_project(who: Who, bus: Bus, name: Id) -> None:
    """No file is deleted. Open tasks lose the project's tools."""
    async with request_timeout():
        if not await bus.admission.projects.remove(name):
            raise HTTPException(404, f'There is no project "{name}".')


@router.get("/keys")
async def list_keys(who: Who, bus: Bus) -> Page[KeyView]:
    """The client's keys, oldest first. A caller who is not acting for one client gets all."""
    async with request_timeout():
        keys = await Keys(bus.log.js).of(who.confined_to or who.named or "*")
    return Page[KeyView](items=tuple(keys))


@router.post("/keys", status_code=201, openapi_extra=body_of(NewKey))
async def add_key(
    who: Who,
    bus: Bus,
    request: Request,
    response: Response,
    idempotency_key: Annotated[str | None, Header()] = None,
) -> IssuedKey:
    """Make a key. Only this reply has its token, so a repeated `Idempotency-Key` gets 409."""
    new = parse_as(NewKey, await json_body(request), '{"name": "ci", "roles": ["submit"]}')
    who.check_new_key(new := with_priority(request, new))
    if new.expires_at and new.expires_at <= datetime.now(UTC):
        raise Invalid("expires_at: it is in the past.")
    if new.requests_per_minute and not bus.rate_limits:
        raise Invalid("requests_per_minute: the gateway needs Redis for it. Set redis_url.")
    response.headers["Cache-Control"] = "no-store"
    async with request_timeout():
        if not new.service:
            owner = await bus.admission.clients.get(new.client or who.client, Invalid)
            new = new.model_copy(update={"client": owner.name})
        return await Keys(bus.log.js).issue(new, who.label, idempotency_key or uuid.uuid4().hex)


@router.delete("/keys/{id}")
async def revoke_key(who: Who, bus: Bus, id: Id) -> KeyView:
    """Revoke a key. Its open streams end within seconds."""
    async with request_timeout():
        key = await Keys(bus.log.js).revoke(who.confined_to or who.named or "*", id)
    if key is None:
        raise HTTPException(404, f'There is no key "{id}".')
    return key


@router.post("/sign-in-links", status_code=201)
async def make_sign_in_link(who: Who, bus: Bus, response: Response) -> SignInLink:
    """A link that signs one browser in to the pages, with the caller's rights, within an hour."""
    response.headers["Cache-Control"] = "no-store"
    client = who.confined_to or who.named or DEFAULT_CLIENT
    async with request_timeout():
        owner = SessionOwner(key=who.key.id if who.key else None, client=client)
        return await bus.sessions.link(owner, bus.config.tuning.sign_in_link)
