"""Routes for settings."""

from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query, Request

from shunter.base.errors import Invalid
from shunter.bus.changes import record_change
from shunter.bus.queries import request_timeout
from shunter.config.root import DEFAULT_CLIENT
from shunter.config.settings import Scope, dotted
from shunter.stores.settings_store import SettingsStore
from shunter_schemas import Id, Json, Page, Setting, SettingsChanged

from ..auth.identity import Who
from ..auth.rights import Identity
from ..context import Bus, GatewayContext, json_body

router = APIRouter()

_PATCH = {"requestBody": {"content": {"application/json": {"schema": {"type": "object"}}}}}


async def _scope(
    who: Who,
    bus: Bus,
    client: Annotated[Id | None, Query(description="By default the caller's, or global.")] = None,
    project: Annotated[Id | None, Query(description="Alone, it is the caller's project.")] = None,
) -> Scope:
    who.check_reach(client)
    if client or project or who.confined_to or who.named:
        async with request_timeout():
            await bus.admission.check_names(client := client or who.client, project)
    return Scope(client, project)


Scoped = Annotated[Scope, Depends(_scope)]


@router.get("/settings")
async def get_settings(scope: Scoped, bus: Bus) -> Page[Setting]:
    """The values that hold in a scope, each with where it comes from."""
    async with request_timeout():
        return Page[Setting](
            items=tuple(await SettingsStore(bus.log.js, bus.config).explain(scope))
        )


@router.patch("/settings", openapi_extra=_PATCH)
async def change_settings(who: Who, scope: Scoped, bus: Bus, request: Request) -> Page[Setting]:
    """Override settings in a scope, at once. `null` removes an override."""
    if not isinstance(patch := await json_body(request), dict):
        raise Invalid('The message must be a JSON object, such as {"max_goals": 3}.')
    await change(who, bus, scope, patch)
    return await get_settings(scope, bus)


async def change(who: Identity, bus: GatewayContext, scope: Scope, patch: Json) -> None:
    if scope.client is None:
        who.require("Changing a global setting", "system")
    for key in dotted(patch):
        who.check_setting(key)
    await store(bus, scope, patch, who.label)


async def store(bus: GatewayContext, scope: Scope, patch: Json, by: str) -> None:
    wider: Literal["client", "global"] = "client" if scope.client else "global"
    changed = SettingsChanged(
        level="project" if scope.project else wider,
        project=scope.project,
        values=dotted(patch),
        by=by,
    )
    async with request_timeout():
        await SettingsStore(bus.log.js, bus.config).change(scope, patch)
        await record_change(bus.log, scope.client or DEFAULT_CLIENT, changed)
