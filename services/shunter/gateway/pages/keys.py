"""Making and revoking the client's keys."""

from datetime import UTC, datetime, timedelta
from typing import Annotated

from fastapi import APIRouter, Response
from pydantic import Field

from shunter.base.parsing import parse_as
from shunter_schemas import Id, Json, Model, NewKey

from ..routes.keys import issue, list_keys, revoke_key
from .page_context import PageContext, filled_in, key_of, requires

router = APIRouter()


class _Lifetime(Model):
    days: Annotated[int, Field(ge=1, le=36500)] | None = None


@router.get("/keys")
async def keys(ctx: Annotated[PageContext, requires("GET /v1/keys")]) -> Response:
    found = (await list_keys(ctx.who, ctx.bus)).items
    return ctx.page("keys.html", keys=found[::-1], now=datetime.now(UTC))


@router.post("/keys")
async def add(ctx: Annotated[PageContext, requires("POST /v1/keys")]) -> Json:
    form = await ctx.form()
    fields: Json = {**filled_in(form, "name", "priority", "monthly_budget_usd")}
    fields |= {
        "roles": form.get("roles", "").split(),
        "models": form.get("models", "").split() or None,
    }
    if days := parse_as(_Lifetime, filled_in(form, "days")).days:
        fields["expires_at"] = datetime.now(UTC) + timedelta(days)
    key = await issue(ctx.who, ctx.bus, parse_as(NewKey, fields), key_of(form))
    return {"token": key.token, "said": f"The key {key.name} is made."}


@router.post("/keys/{id}/revoke")
async def revoke(ctx: Annotated[PageContext, requires("DELETE /v1/keys/{id}")], id: Id) -> Json:
    return {"said": f"The key {(await revoke_key(ctx.who, ctx.bus, id)).name} is revoked."}
