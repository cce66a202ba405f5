"""The settings page."""

from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from shunter.base.errors import Invalid, Refused
from shunter.base.text import parse_json
from shunter.bus.queries import request_timeout
from shunter.config.settings import CLOUD_CONSENT, Scope
from shunter.stores.settings_store import SettingsStore
from shunter_schemas import Id, Json, Setting

from ..routes.settings import change
from .controls import Control, Group, groups
from .page_context import PageContext, requires

router = APIRouter()

Everybody = Annotated[bool, Query(alias="global")]


@router.get("/settings")
async def show(
    ctx: Annotated[PageContext, requires("GET /v1/settings")],
    everybody: Everybody = False,
    project: Id | None = None,
) -> Response:
    scope = await _scope(ctx, everybody, project)
    settings = await _settings(ctx, scope)
    async with request_timeout():
        projects = sorted(await ctx.bus.admission.projects.of(ctx.client))
    locked = {key: _why_locked(ctx, scope, setting) for key, setting in settings.items()}
    return ctx.page(
        "settings.html",
        level=[*scope.layers][-1],
        project=scope.project,
        projects=projects,
        groups=_groups(ctx, settings),
        settings=settings,
        locked=locked,
        changeable={key for key, why in locked.items() if not why},
    )


@router.post("/settings")
async def save(
    ctx: Annotated[PageContext, requires("PATCH /v1/settings")],
    everybody: Everybody = False,
    project: Id | None = None,
) -> Json:
    """The form has only the controls that were changed, or the one that is to be reset."""
    scope, form = await _scope(ctx, everybody, project), await ctx.form()
    listed = _groups(ctx, await _settings(ctx, scope))
    controls = {control.key: control for group in listed for control in group.controls}
    if inherited := form.get("inherit"):
        patch: Json = {inherited: None}
    else:
        patch = {key: _value(controls[key], text) for key, text in form.items() if key in controls}
    await change(ctx.who, ctx.bus, scope, patch)
    return {"said": "Saved." if patch else "Nothing was changed."}


async def _scope(ctx: PageContext, everybody: bool, project: str | None) -> Scope:
    if everybody:
        ctx.who.require("Seeing the global settings", "system")
        return Scope()
    async with request_timeout():
        await ctx.bus.admission.check_names(ctx.client, project)
    return Scope(ctx.client, project)


async def _settings(ctx: PageContext, scope: Scope) -> dict[str, Setting]:
    async with request_timeout():
        found = await SettingsStore(ctx.bus.log.js, ctx.bus.config).explain(scope)
    return {setting.key: setting for setting in found}


def _groups(ctx: PageContext, settings: dict[str, Setting]) -> list[Group]:
    agents = (key.split(".")[1] for key in settings if key.startswith("agents."))
    return groups(sorted(ctx.bus.config.models), dict.fromkeys(agents))


def _why_locked(ctx: PageContext, scope: Scope, setting: Setting) -> str | None:
    if setting.global_only and scope.client:
        return "Global only."
    if setting.key == CLOUD_CONSENT and not scope.client:
        return "For a client or a project only."
    try:
        ctx.who.require("This", "admin")
        ctx.who.check_setting(setting.key)
    except Refused:
        return "Your key may not change it."
    return None


def _value(control: Control, text: str) -> Any:
    """The field's value. Unreadable text is passed on, for the settings to name its error."""
    if control.kind == "set":
        return text.split()
    if control.kind == "number" and not text.strip():  # The inherited limit may be far higher.
        raise Invalid.at_fields({control.key: "give a number, or use Reset to inherit one."})
    if control.kind in ("number", "switch"):
        with suppress(ValueError):
            if isinstance(value := parse_json(text), int | float):
                return value
    return text.strip() or None
