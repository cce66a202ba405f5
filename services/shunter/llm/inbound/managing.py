"""Calls that change which models a server has: pull, delete, copy, create, and its uploads."""

from collections.abc import Mapping

from shunter.protocols.ollama import BLOBS
from shunter_schemas import Json, Principal

from ..catalog.catalog import Catalog
from ..catalog.models import Model
from ..faults import not_allowed
from ..gpu.gpu_queue import GpuQueue


async def model_for(catalog: Catalog, api: str, body: Json, caller: Principal | None) -> Model:
    """The model that the call is about, on the server that is to get it. Raises a Fault."""
    if api == BLOBS:  # A file is for a `create` that is yet to come, on the first server.
        return await catalog.to_manage(None)
    model = await catalog.to_manage(body["model"], in_folders=api in ("api/pull", "api/delete"))
    involved = [model]
    if isinstance(name := body.get("source" if api == "api/copy" else "from"), str) and name:
        involved.append(source := await catalog.to_manage(name))
        model = await catalog.to_manage(body["model"], on=source.config.server)
    elif body.get("files"):
        first = await catalog.to_manage(None)
        model = await catalog.to_manage(body["model"], on=first.config.server)
    for each in involved:
        if caller and not each.open_to(caller):
            raise not_allowed(caller, each.name)
    return model


def notice_change(catalog: Catalog, queues: Mapping[str, GpuQueue], changed: Model) -> None:
    """Other replicas see it at their next look."""
    for model in catalog.models.values():
        if model.config.served_as == changed.config.served_as:
            model.forget_details()
    for queue in queues.values():
        queue.look_again(changed.config.server)
