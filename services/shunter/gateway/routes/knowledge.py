"""The sources of knowledge."""

from fastapi import APIRouter

from shunter.bus.queries import ask
from shunter_schemas import KnowledgeView, ListKnowledge, Page

from ..auth.identity import Client
from ..context import Bus

router = APIRouter()


@router.get("/knowledge")
async def list_knowledge(client: Client, bus: Bus) -> Page[KnowledgeView]:
    """The client's sources of knowledge, and how far each has been indexed."""
    return await ask(bus.log.nc, ListKnowledge(client=client))
