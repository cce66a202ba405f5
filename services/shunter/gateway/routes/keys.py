"""Routes for keys and sign-in links."""

import uuid
from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, Header, Request, Response

from shunter.base.errors import Forbidden, Invalid, NotFound, StateConflict
from shunter.base.parsing import parse_as
from shunter.bus.changes import record_change
from shunter.bus.queries import request_timeout
from shunter.config.root import DEFAULT_CLIENT
from shunter.stores.access.keys import Keys
from shunter_schemas import (
    Id,
    IssuedKey,
    KeyAdded,
    KeyRevoked,
    KeyRotated,
    KeyRotation,
    KeyView,
    NewKey,
    Page,
    SignInLink,
)
from shunter_schemas.callers import TRIGGER_PREFIX
from shunter_schemas.changes import SYSTEM, KeyChange
from shunter_schemas.settings import seconds_in

from ..auth.identity import Who
from ..auth.rights import Identity
from ..auth.sessions import SessionOwner
from ..context import Bus, GatewayContext, body_of, json_body

router = APIRouter()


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
    response.headers["Cache-Control"] = "no-store"
    return await issue(who, bus, new, idempotency_key or uuid.uuid4().hex)


async def issue(who: Identity, bus: GatewayContext, new: NewKey, once: str) -> IssuedKey:
    who.check_new_key(new := new.model_copy(update={"priority": who.at_most(new.priority)}))
    if new.expires_at and new.expires_at <= datetime.now(UTC):
        raise Invalid.at_fields({"expires_at": "it is in the past."})
    if new.name in ("admin", *bus.config.listeners) or new.name.startswith(TRIGGER_PREFIX):
        whose = "the admin token, a listener or a trigger"
        raise Invalid.at_fields({"name": f"the usage of {whose} has this name. Choose another."})
    if new.requests_per_minute and not bus.rate_limits:
        raise Invalid("requests_per_minute: the gateway needs Redis for it. Set redis_url.")
    async with request_timeout():
        if not new.service:
            owner = await bus.admission.clients.get(new.client or who.client, Invalid)
            new = new.model_copy(update={"client": owner.name})
        key = await Keys(bus.log.js).issue(new, who.label, once)
        await _record(who, bus, KeyAdded, key, once=key.id)
    return key


@router.post("/keys/{id}/rotate", openapi_extra=body_of(KeyRotation))
async def rotate_key(
    who: Who,
    bus: Bus,
    id: Id,
    request: Request,
    response: Response,
    idempotency_key: Annotated[str | None, Header()] = None,
) -> IssuedKey:
    """Give a key a new token. It keeps its id, its rights and what it has spent."""
    rotation = parse_as(KeyRotation, await json_body(request), '{"grace": "1h"}')
    keys, once = Keys(bus.log.js), idempotency_key or uuid.uuid4().hex
    response.headers["Cache-Control"] = "no-store"
    async with request_timeout():
        key = await keys.find(id)
        if key is None or (who.confined_to or who.named) not in (None, key.client):
            raise _no_such_key(id)
        who.check_new_key(key)  # Its token is as good as a new key with these rights.
        if who.at_most(key.priority) != key.priority:
            raise Forbidden("A background key can't rotate a foreground key.")
        if key.revoked_at:
            raise StateConflict(f'Key "{id}" is revoked. Make a new one.')
        issued = await keys.rotate(key, seconds_in(rotation.grace) if rotation.grace else 0, once)
        await _record(who, bus, KeyRotated, key, once=(id, once))
    return issued


@router.delete("/keys/{id}")
async def revoke_key(who: Who, bus: Bus, id: Id) -> KeyView:
    """Revoke a key. Its calls, its tasks and its open streams end within seconds."""
    async with request_timeout():
        key = await Keys(bus.log.js).revoke(who.confined_to or who.named or "*", id)
        if key is None:
            raise _no_such_key(id)
        await _record(who, bus, KeyRevoked, key, once=id)
    return key


@router.post("/sign-in-links", status_code=201)
async def make_sign_in_link(who: Who, bus: Bus, response: Response) -> SignInLink:
    """A link that signs one browser in to the pages, with the caller's rights, within an hour."""
    response.headers["Cache-Control"] = "no-store"
    client = who.confined_to or who.named or DEFAULT_CLIENT
    async with request_timeout():
        owner = SessionOwner.of(who.key, client)
        return await bus.sessions.link(owner, bus.config.tuning.sign_in_link)


async def _record(
    who: Identity, bus: GatewayContext, kind: type[KeyChange], key: KeyView, once: object
) -> None:
    change = kind(id=key.id, name=key.name, roles=key.roles, by=who.label)
    is_gone = key.client and not await bus.admission.clients.find(key.client)
    if not is_gone:
        await record_change(bus.log, key.client or SYSTEM, change, once)


def _no_such_key(id: str) -> NotFound:
    return NotFound(f'There is no key "{id}".')
