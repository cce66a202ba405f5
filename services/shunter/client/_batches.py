"""The client's methods for batches and their files."""

import uuid
from collections.abc import AsyncGenerator
from contextlib import aclosing
from pathlib import Path

import httpx2

from shunter_schemas import BatchList, BatchView, FileView, NewBatch

from ._transport import ShunterError, Transport, given, quoted_path


class Batches(Transport):
    async def upload_file(self, path: Path) -> FileView:
        """Upload the lines of a batch."""
        with path.open("rb") as file:
            reply = await self._request(
                "POST", "/v1/files", data={"purpose": "batch"}, files={"file": (path.name, file)}
            )
        return FileView.model_validate_json(reply.content)

    async def file(self, id: str) -> FileView:
        reply = await self._request("GET", quoted_path("files", id))
        return FileView.model_validate_json(reply.content)

    async def delete_file(self, id: str) -> None:
        await self._request("DELETE", quoted_path("files", id))

    async def create_batch(self, new: NewBatch) -> BatchView:
        once = {"Idempotency-Key": uuid.uuid4().hex}
        reply = await self._request("POST", "/v1/batches", json=new.model_dump(), headers=once)
        return BatchView.model_validate_json(reply.content)

    async def batch(self, id: str) -> BatchView:
        reply = await self._request("GET", quoted_path("batches", id))
        return BatchView.model_validate_json(reply.content)

    async def batches(self) -> AsyncGenerator[BatchView, None]:
        """The newest come first."""
        after = None
        while True:
            reply = await self._request("GET", "/v1/batches", params=given({"after": after}))
            page = BatchList.model_validate_json(reply.content)
            for batch in page.data:
                yield batch
            if not page.has_more:
                return
            after = page.last_id

    async def cancel_batch(self, id: str) -> BatchView:
        reply = await self._request("POST", f"{quoted_path('batches', id)}/cancel")
        return BatchView.model_validate_json(reply.content)

    async def batch_results(self, id: str) -> AsyncGenerator[bytes, None]:
        """The results and errors that there are so far, as pieces of a JSON Lines file."""
        response = await self._request("GET", f"{quoted_path('batches', id)}/results", stream=True)
        try:
            async with aclosing(self._http.pieces(response)) as pieces:
                async for piece in pieces:
                    yield piece
        except httpx2.TransportError as error:
            raise ShunterError(f"The results broke off: {error}. Ask again.") from None
        finally:
            await self._http.release(response)
