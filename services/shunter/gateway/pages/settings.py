"""The settings page."""

from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from shunter.runtime.errors import Refused
from shunter.runtime.settings import CLOUD_CONSENT, Scope
from shunter.runtime.settings_store import SettingsStore
from shunter.runtime.text import parse_json
from shunter_schemas import Id, Json, Setting

from ..context import promptly
from ..settings import change
from .controls import Control, Group, groups
from .visit import Visit, like

router = APIRouter()

Everybody = Annotated[bool, Query(alias="global")]


@router.get("/settings")
async def show(
    visit: Annotated[Visit, like("GET /v1/settings")],
    everybody: Everybody = False,
    project: Id | None = None,
) -> Response:
    scope = await _scope(visit, everybody, project)
    settings = await _settings(visit, scope)
    async with promptly():
        projects = sorted(await visit.bus.admission.projects.of(visit.client))
    locked = {key: _why_locked(visit, scope, setting) for key, setting in settings.items()}
    return visit.page(
        "settings.html",
        level=[*scope.layers][-1],
        project=scope.project,
        projects=projects,
        groups=_groups(visit, settings),
        settings=settings,
        locked=locked,
        changeable={key for key, why in locked.items() if not why},
    )


@router.post("/settings")
async def save(
    visit: Annotated[Visit, like("PATCH /v1/settings")],
    everybody: Everybody = False,
    project: Id | None = None,
) -> Json:
    """The form has only the controls that were changed, or the one that is to be reset."""
    scope, form = await _scope(visit, everybody, project), await visit.form()
    listed = _groups(visit, await _settings(visit, scope))
    controls = {control.key: control for group in listed for control in group.controls}
    patch = {key: _value(controls[key], text) for key, text in form.items() if key in controls}
    if key := form.get("inherit"):
        patch = {key: None}
    await change(visit.who, visit.bus, scope, patch)
    return {"said": "Saved." if patch else "Nothing was changed."}


async def _scope(visit: Visit, everybody: bool, project: str | None) -> Scope:
    if everybody:
        visit.who.require("Seeing the global settings", "system")
        return Scope()
    async with promptly():
        await visit.bus.admission.check_names(visit.client, project)
    return Scope(visit.client, project)


async def _settings(visit: Visit, scope: Scope) -> dict[str, Setting]:
    async with promptly():
        found = await SettingsStore(visit.bus.log.js, visit.bus.config).explain(scope)
    return {setting.key: setting for setting in found}


def _groups(visit: Visit, settings: dict[str, Setting]) -> list[Group]:
    agents = (key.split(".")[1] for key in settings if key.startswith("agents."))
    return groups(sorted(visit.bus.config.models), dict.fromkeys(agents))


def _why_locked(visit: Visit, scope: Scope, setting: Setting) -> str | None:
    if setting.global_only and scope.client:
        return "Global only."
    if setting.key == CLOUD_CONSENT and not scope.client:
        return "For a client or a project only."
    try:
        visit.who.require("This", "admin")
        visit.who.check_setting(setting.key)
    except Refused:
        return "Your key may not change it."
    return None


def _value(control: Control, text: str) -> Any:
    """What can't be read is passed on as it is, for the settings to say what is wrong with it."""
    if control.kind == "set":
        return text.split()
    if control.kind in ("number", "switch"):
        with suppress(ValueError):
            if isinstance(value := parse_json(text), int | float):
                return value
    return text.strip() or None
