"""The client for asyncio."""

from typing import Self

from ._access import Access
from ._batches import Batches
from ._resources import Resources
from ._work import Work


class AsyncClient(Work, Access, Resources, Batches):
    """Requests are repeated through an outage of up to `patience` seconds, and never act twice."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
