"""Routes for projects."""

from fastapi import APIRouter, Request

from shunter.base.errors import Invalid, NotFound
from shunter.base.parsing import parse_as
from shunter.bus.changes import record_change
from shunter.bus.queries import ask, request_timeout
from shunter.config.projects import ProjectConfig
from shunter.stores.access.projects import table_of
from shunter_schemas import (
    Id,
    Page,
    ProjectChanged,
    ProjectRemoved,
    ProjectView,
    PruneBranches,
    Pruning,
    ResultBranch,
)

from ..auth.identity import Who
from ..context import Bus, GatewayContext, body_of, json_body

router = APIRouter()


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
        had = await _clients_of(bus, name)
        await bus.admission.projects.put(name, project)
        for client in sorted(had | set(project.clients)):
            kind = ProjectChanged if client in project.clients else ProjectRemoved
            await record_change(bus.log, client, kind(name=name, by=who.label))
    return ProjectView(name=name, source="api", table=table_of(project))


@router.delete("/projects/{name}", status_code=204)
async def remove_project(who: Who, bus: Bus, name: Id) -> None:
    """No file is deleted. Open tasks lose the project's tools."""
    async with request_timeout():
        had = await _clients_of(bus, name)
        if not await bus.admission.projects.remove(name):
            raise _no_such_project(name)
        for client in sorted(had):
            await record_change(bus.log, client, ProjectRemoved(name=name, by=who.label))


@router.post("/projects/{name}/prune", openapi_extra=body_of(Pruning))
async def prune_branches(who: Who, bus: Bus, name: Id, request: Request) -> Page[ResultBranch]:
    """Delete the client's old result branches from the project's mirror, and list them."""
    pruning = parse_as(Pruning, await json_body(request), '{"older_than": "30d"}')
    async with request_timeout():
        if not await bus.admission.projects.find(who.client, name):
            raise _no_such_project(name)
    return await ask(bus.log.nc, PruneBranches(client=who.client, project=name, pruning=pruning))


async def _clients_of(bus: GatewayContext, name: str) -> set[str]:
    project = (await bus.admission.projects.config_with(name)).projects.get(name)
    named = project.clients if project else ()
    return {client for client in named if await bus.admission.clients.find(client)}


def _no_such_project(name: str) -> NotFound:
    return NotFound(f'There is no project "{name}".')
