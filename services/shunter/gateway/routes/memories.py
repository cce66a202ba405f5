"""Routes for what agents remember."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Path, Query

from shunter.bus.queries import ask
from shunter_schemas import DeleteMemory, ListMemories, Memory, MemoryFilter, Page

from ..auth.identity import Client
from ..context import Bus

router = APIRouter()


@router.get("/memories")
async def list_memories(
    client: Client, bus: Bus, which: Annotated[MemoryFilter, Query()]
) -> Page[Memory]:
    """Lessons and preferences, newest first."""
    return await ask(bus.log.nc, ListMemories(client=client, **dict(which)))


@router.delete("/memories/{id}", status_code=204)
async def delete_memory(client: Client, bus: Bus, id: Annotated[int, Path(ge=0, lt=2**63)]) -> None:
    """Forget one."""
    if not (await ask(bus.log.nc, DeleteMemory(client=client, id=id))).items:
        raise HTTPException(404, f"There is no memory {id}.")
