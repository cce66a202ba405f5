"""The records of batches and of their files, in NATS KV."""

import re
import time
from collections.abc import Callable
from typing import TypeVar

from shunter.bus import streams
from shunter.bus.buckets import Bucket
from shunter.bus.log import Log
from shunter_schemas import BatchView, FileView, Model, Principal

from .file_contents import FileContents, FileName, Part

_ID = re.compile(r"(?:file-|batch_)[0-9a-f]{24}(?:-output|-error)?")


class _Record(Model):
    client: str
    owner: Principal


class StoredFile(_Record):
    view: FileView

    @property
    def key(self) -> str:
        return f"file.{self.client}.{self.view.id}"

    @property
    def name(self) -> FileName:
        group, _, part = self.view.id.removeprefix("file-").partition("-")
        parts: dict[str, Part] = {"": "input", "output": "output", "error": "error"}
        return FileName(self.client, group, parts[part])

    @property
    def is_expired(self) -> bool:
        return self.view.expires_at <= time.time()


class StoredBatch(_Record):
    view: BatchView
    number: int
    """Orders batches that were made in the same second."""
    agent: str
    project: str | None
    textless: bool
    """Whether its key or its settings kept calls' text out of the AI log when it was made."""
    kept_seconds: int
    """How long it and its results are kept after its end."""

    @property
    def key(self) -> str:
        return f"batch.{self.client}.{self.view.id}"

    @property
    def is_expired(self) -> bool:
        view = self.view
        ended_at = view.completed_at or view.failed_at or view.cancelled_at
        return ended_at is not None and ended_at + self.kept_seconds <= time.time()

    def results(self, part: Part) -> FileName:
        return FileName(self.client, self.view.id.removeprefix("batch_"), part)


Stored = TypeVar("Stored", StoredFile, StoredBatch)


class Batches:
    def __init__(self, log: Log) -> None:
        self.contents = FileContents(log)
        self._bucket = Bucket(log.js, streams.BATCHES)

    async def file(self, client: str, id: str) -> StoredFile | None:
        return await self._find(StoredFile, f"file.{client}", id)

    async def batch(self, client: str, id: str) -> StoredBatch | None:
        return await self._find(StoredBatch, f"batch.{client}", id)

    async def files_of(self, client: str) -> list[StoredFile]:
        return await self._all(StoredFile, f"file.{client}.*")

    async def batches_of(self, client: str) -> list[StoredBatch]:
        """The newest come first. The client `*` stands for all."""
        found = await self._all(StoredBatch, f"batch.{client}.*")
        return sorted(found, key=lambda batch: -batch.number)

    async def add(self, record: Stored) -> Stored:
        """Gives the record that is stored, which is an earlier one if that has the same id."""
        while not (entry := await self._bucket.get(record.key)).value:
            if await self._bucket.replace(entry, record.model_dump_json().encode()):
                return record
        return type(record).model_validate_json(entry.value)

    async def update(
        self, record: Stored, only_if: Callable[[Stored], bool] = lambda _: True, **view: object
    ) -> Stored | None:
        """Change fields of its view. Gives the record as it is now, or None if it is gone."""
        while (entry := await self._bucket.get(record.key)).value:
            current = type(record).model_validate_json(entry.value)
            if not only_if(current):
                return current
            changed = current.model_copy(update={"view": current.view.model_copy(update=view)})
            if await self._bucket.replace(entry, changed.model_dump_json().encode()):
                return changed
        return None

    async def cancel(self, batch: StoredBatch) -> StoredBatch | None:
        """The gateway that runs it then stops its lines, and closes it."""

        def runs(current: StoredBatch) -> bool:
            return current.view.status in ("validating", "in_progress")

        return await self.update(batch, runs, status="cancelling", cancelling_at=int(time.time()))

    async def changes(self, after: int) -> tuple[list[StoredFile | StoredBatch], int]:
        """The records that were written after this revision, and the latest revision."""
        records: list[StoredFile | StoredBatch] = []
        for entry in await self._bucket.changes(">", after):
            kind = StoredFile if entry.key.startswith("file.") else StoredBatch
            records.append(kind.model_validate_json(entry.value))
            after = entry.revision
        return records, after

    async def erase(self, record: StoredFile | StoredBatch) -> None:
        """The record goes last, so that an erasure which is cut short is taken up again."""
        await self.contents.erase(
            record.name if isinstance(record, StoredFile) else record.results("*")
        )
        await self._bucket.purge(record.key, None)

    async def erase_client(self, client: str) -> None:
        await self._bucket.purge(f"*.{client}.*", None)
        await self.contents.erase(FileName(client, "*", "*"))

    async def _find(self, kind: type[Stored], prefix: str, id: str) -> Stored | None:
        stored = (await self._bucket.get(f"{prefix}.{id}")).value if _ID.fullmatch(id) else None
        return kind.model_validate_json(stored) if stored else None

    async def _all(self, kind: type[Stored], pattern: str) -> list[Stored]:
        # A key that is written during the listing comes twice.
        latest = {key: value for key, _, value in await self._bucket.changes(pattern)}
        return [kind.model_validate_json(value) for value in latest.values()]
