"""Ollama's `pull` and `delete`, for a server whose models are the files of a folder."""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from pathlib import Path

from shunter.base.errors import SetupError
from shunter_schemas import Json

from ..calls.attempt import Exchange
from ..faults import refused
from ..gguf import files
from ..gguf.hub import Repository
from ..replies.assembly import Assembly
from ..replies.checking import Reply
from .responder import Call

_REPORT_SECONDS = 0.2


class FolderChange(Exchange):
    def __init__(self, call: Call, room: float) -> None:
        """`room` is the bytes that the server's GPU has for a model."""
        super().__init__(call.model, call.slot, call.request.chat, Assembly(), call.patience)
        self._call = call
        self._room = room

    async def run(self) -> Reply:
        call, folder = self._call, self.model.config.models_dir
        assert folder
        name, frame = self.model.config.served_name, call.api.dialect.frame
        present = files.find(await asyncio.to_thread(files.models_in, folder), name)
        if call.request.action == "delete":
            await self._delete(name, present, folder)
            call.responder.start(200, "application/json", [])
            await call.responder.end()
            return Reply()
        media_type = call.api.dialect.media_type if call.streams else "application/json"
        call.responder.start(200, media_type, [])
        if present is None:
            async with aclosing(self._pull(name, folder)) as reports:
                async for report in reports:
                    if call.streams:
                        await call.responder.write(frame(report))
        await call.responder.end(frame({"status": "success"}))
        return Reply()

    async def _delete(self, name: str, present: files.ModelFiles | None, folder: Path) -> None:
        if present is None:
            raise refused("unknown_model", f'There is no model "{name}".')
        try:
            await asyncio.to_thread(files.remove, present, folder)
        except OSError as error:
            raise refused(
                "not_deleted", f"Can't delete {error.filename}: {error.strerror}."
            ) from None

    async def _pull(self, name: str, folder: Path) -> AsyncGenerator[Json, None]:
        reported_at = 0.0
        try:
            repository = await asyncio.to_thread(Repository.read, name, folder)
            model = repository.choose(name, self._room)
            yield {"status": "pulling manifest"}
            async with aclosing(repository.download(model)) as steps:
                async for file, sha256, done in steps:
                    if done < file.size and time.monotonic() < reported_at + _REPORT_SECONDS:
                        continue
                    reported_at = time.monotonic()
                    sizes = {"total": file.size, "completed": done}
                    digest = sha256 or "0" * 64
                    yield {"status": f"pulling {digest[:12]}", "digest": f"sha256:{digest}"} | sizes
        except SetupError as error:
            raise refused("not_pulled", str(error)) from None
