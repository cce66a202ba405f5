"""The routes of OpenAI's Files and Batch APIs."""

import math
import time
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from typing import Annotated, Literal, TypeVar

from fastapi import APIRouter, Header, Query, Request
from fastapi.responses import StreamingResponse
from starlette.datastructures import FormData, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from shunter.base.digests import digest
from shunter.base.errors import Malformed, NotFound, StateConflict
from shunter.base.parsing import parse_as, too_large
from shunter.bus.queries import request_timeout
from shunter.stores.batches import Batches, StoredBatch, StoredFile
from shunter.stores.file_contents import FileName, OtherWriter
from shunter_schemas import BatchList, BatchView, ExpiresAfter, FileList, FileView, Json, NewBatch
from shunter_schemas.limits import MAX_FILE_BYTES, MB
from shunter_schemas.settings import seconds_in

from ..auth.identity import Who, unauthorised
from ..auth.rights import Identity
from ..context import Bus, GatewayContext, body_of, json_body
from ..models.calls import HEADERS, Caller, caller_of
from .results import read_results, view_of

router = APIRouter(tags=["OpenAI's protocol"])

View = TypeVar("View", FileView, BatchView)
Limit = Annotated[int, Query(ge=1, le=10_000)]

_DAY = 86400
_JSONL = "application/jsonl"
_LINES: dict[int | str, Json] = {200: {"content": {_JSONL: {}}}}


@router.post("/files", openapi_extra=HEADERS)
async def upload_file(request: Request) -> FileView:
    """Upload a batch's lines as a form, with a `file` and the `purpose` `batch`."""
    _person(caller := await caller_of(request))
    form = await _form(request)
    try:
        return await _store_upload(caller, form)
    finally:
        await form.close()


@router.get("/files")
async def list_files(
    who: Who,
    bus: Bus,
    purpose: str | None = None,
    after: str | None = None,
    limit: Limit = 10_000,
    order: Literal["asc", "desc"] = "desc",
) -> FileList:
    """The caller's own files. An admin gets all of the client's."""
    async with request_timeout():
        files = await Batches(bus.log).files_of(who.client)
    views = [f.view for f in files if _may_read(who, f) and purpose in (None, f.view.purpose)]
    views.sort(key=lambda view: view.created_at)
    return FileList(**_page(views if order == "asc" else views[::-1], after, limit))


@router.get("/files/{id}")
async def get_file(who: Who, bus: Bus, id: str) -> FileView:
    """One item of the list."""
    return (await _file(who, bus, id)).view


@router.get("/files/{id}/content", response_class=StreamingResponse, responses=_LINES)
async def get_file_content(who: Who, bus: Bus, id: str) -> StreamingResponse:
    """The file's bytes."""
    file, contents = await _file(who, bus, id), Batches(bus.log).contents
    if file.name.part != "input":
        return _results(bus, file.name)
    pieces = (piece.payload async for piece in contents.pieces(file.name))
    return StreamingResponse(pieces, media_type=_JSONL)


@router.delete("/files/{id}")
async def delete_file(who: Who, bus: Bus, request: Request, id: str) -> Json:
    """Delete a file. The rows of its lines in the AI log stay."""
    file, store = await _file(who, bus, id), Batches(bus.log)
    async with request_timeout():
        for batch in await store.batches_of(who.client):
            if batch.view.is_open and batch.view.input_file_id == id:
                raise StateConflict(f'Batch "{batch.view.id}" runs this file. Cancel that first.')
        await store.update(file, expires_at=0)
    _wake_runner(request)
    return {"id": id, "object": "file", "deleted": True}


@router.post("/batches", openapi_extra=HEADERS | body_of(NewBatch))
async def create_batch(
    request: Request, idempotency_key: Annotated[str | None, Header()] = None
) -> BatchView:
    """Run a file's lines as background calls. It happens once for each `Idempotency-Key`."""
    caller = await caller_of(request)
    who, bus = _person(caller), caller.link
    if request.app.state.batch_runner is None:
        fix = "End that command, and start `shunter up`."
        raise StateConflict(f"This system lasts for one command, so it runs no batches. {fix}")
    new = parse_as(NewBatch, await json_body(request), '{"input_file_id": "file-…"}')
    file = await _file(who, bus, new.input_file_id)
    if file.view.purpose != "batch":
        raise Malformed("input_file_id: that file holds results. Upload one with requests.")
    seed = idempotency_key or uuid.uuid4().hex
    view = BatchView(
        **new.model_dump(exclude={"output_expires_after"}),
        id=f"batch_{digest(who.principal.key, who.principal.name, seed)[:24]}",
        created_at=int(time.time()),
        filename=file.view.filename,
        caller=who.principal.name,
    )
    batch = StoredBatch(
        client=caller.client,
        owner=who.principal,
        view=view,
        number=time.time_ns(),
        agent=caller.agent,
        project=caller.project,
        textless=caller.textless,
        kept_seconds=_kept_seconds(caller, new.output_expires_after),
    )
    async with request_timeout():
        await Batches(bus.log).contents.check_room(0)
        stored = await Batches(bus.log).add(batch)
    _wake_runner(request)
    return stored.view


@router.get("/batches")
async def list_batches(
    who: Who, bus: Bus, after: str | None = None, limit: Limit = 20
) -> BatchList:
    """The caller's own batches. With the role `read`, all of the client's."""
    store = Batches(bus.log)
    async with request_timeout():
        batches = {b.view.id: b for b in await store.batches_of(who.client) if _may_see(who, b)}
        page = _page([batch.view for batch in batches.values()], after, limit)
        page["data"] = [await view_of(store, batches[view.id]) for view in page["data"]]
    return BatchList(**page)


@router.get("/batches/{id}")
async def get_batch(who: Who, bus: Bus, id: str) -> BatchView:
    """A batch, with its progress and the time that is left."""
    batch = await _batch(who, bus, id)
    async with request_timeout():
        return await view_of(Batches(bus.log), batch)


@router.get("/batches/{id}/results", response_class=StreamingResponse, responses=_LINES)
async def get_batch_results(who: Who, bus: Bus, id: str) -> StreamingResponse:
    """The results and errors that there are so far, in the order in which they came."""
    batch = await _batch(who, bus, id, to_use=True)
    files = filter(None, (batch.view.output_file_id, batch.view.error_file_id))
    async with request_timeout():
        stored = [await Batches(bus.log).file(batch.client, file) for file in files]
    kept = [file.name for file in stored if file and not file.is_expired]
    if stored and not kept:
        raise NotFound(f'The results of batch "{id}" have been deleted.')
    return _results(bus, batch.results("*") if len(kept) == len(stored) else kept[0])


@router.post("/batches/{id}/cancel")
async def cancel_batch(who: Who, bus: Bus, id: str) -> BatchView:
    """Stop a batch. It keeps the results that it has."""
    batch, store = await _batch(who, bus, id, to_use=True), Batches(bus.log)
    async with request_timeout():
        batch = await store.cancel(batch) or batch
        if batch.view.status in ("completed", "failed"):
            raise StateConflict(f'Batch "{id}" has already ended.')
        return await view_of(store, batch)


def _person(caller: Caller) -> Identity:
    """A coding job's token is for chat alone."""
    if caller.who is None:
        raise unauthorised()
    return caller.who


def _owns(who: Identity, record: StoredFile | StoredBatch) -> bool:
    own, owner = who.principal, record.owner
    return who.has("admin") or (own.key, own.name) == (owner.key, owner.name)


def _may_read(who: Identity, file: StoredFile) -> bool:
    return _owns(who, file) and file.view.status == "processed" and not file.is_expired


def _may_see(who: Identity, batch: StoredBatch) -> bool:
    return (_owns(who, batch) or who.has("read")) and not batch.is_expired


async def _file(who: Identity, bus: GatewayContext, id: str) -> StoredFile:
    async with request_timeout():
        file = await Batches(bus.log).file(who.client, id)
    if file is None or not _may_read(who, file):
        raise NotFound(f'There is no file "{id[:80]}" of this caller. It may have expired.')
    return file


async def _batch(
    who: Identity, bus: GatewayContext, id: str, *, to_use: bool = False
) -> StoredBatch:
    async with request_timeout():
        batch = await Batches(bus.log).batch(who.client, id)
    if batch is None or not _may_see(who, batch) or (to_use and not _owns(who, batch)):
        raise NotFound(f'There is no batch "{id[:80]}" of this caller. It may have expired.')
    return batch


def _results(bus: GatewayContext, name: FileName) -> StreamingResponse:
    lines = (result.text async for result in read_results(Batches(bus.log).contents, name))
    return StreamingResponse(lines, media_type=_JSONL)


def _page(views: Sequence[View], after: str | None, limit: int) -> Json:
    ids = [view.id for view in views]
    if after and after not in ids:
        raise Malformed(f'after: "{after[:80]}" is not in the list.')
    start = ids.index(after) + 1 if after else 0
    shown = ids[start : start + limit]
    return {
        "data": views[start : start + limit],
        "first_id": shown[0] if shown else None,
        "last_id": shown[-1] if shown else None,
        "has_more": start + limit < len(ids),
    }


def _kept_seconds(caller: Caller, asked: ExpiresAfter | None) -> int:
    """A file is the only copy of its results, so it is kept for a day even if no text is logged."""
    retention = caller.link.config.archive_retention
    limits = [seconds_in(each) for each in (retention.calls, retention.call_text) if each]
    usual = _DAY if caller.textless else min([30 * _DAY, *limits])
    return math.ceil(min(max(usual, _DAY), asked.seconds if asked else math.inf))


def _wake_runner(request: Request) -> None:
    if runner := request.app.state.batch_runner:
        runner.look_now()


async def _form(request: Request) -> FormData:
    async def content() -> AsyncGenerator[bytes, None]:
        size = 0
        async for chunk in request.stream():
            if (size := size + len(chunk)) > MAX_FILE_BYTES + MB:
                raise too_large(MAX_FILE_BYTES)
            yield chunk

    try:
        return await MultiPartParser(request.headers, content(), max_files=1).parse()
    except (MultiPartException, KeyError, ValueError) as error:
        raise Malformed(f"The body must be a multipart form: {error}") from None


async def _store_upload(caller: Caller, form: FormData) -> FileView:
    """The record comes first, so that the bytes of an upload that breaks off expire too."""
    upload, seconds = form.get("file"), form.get("expires_after[seconds]")
    if not isinstance(upload, UploadFile):
        raise Malformed("file: the form has none.")
    if form.get("purpose") != "batch":
        raise Malformed('purpose: Shunter keeps files for batches alone, so set it to "batch".')
    asked = parse_as(ExpiresAfter, {"seconds": seconds}) if seconds else None
    now, store = int(time.time()), Batches(caller.link.log)
    view = FileView(
        id=f"file-{uuid.uuid4().hex[:24]}",
        filename=(upload.filename or "file")[:255],
        purpose="batch",
        bytes=upload.size or 0,
        status="uploaded",
        created_at=now,
        expires_at=now + 3600,
    )
    file = StoredFile(client=caller.client, owner=_person(caller).principal, view=view)
    async with request_timeout():
        await store.contents.check_room(view.bytes)
        await store.add(file)
    done: Json = {"status": "processed", "expires_at": now + _kept_seconds(caller, asked)}
    try:
        await _append_all(store, file.name, _pieces(upload, store.contents.piece_size))
    except BaseException:
        done = {"expires_at": 0}
        raise
    finally:
        async with request_timeout():
            await store.update(file, **done)
    return view.model_copy(update=done)


async def _pieces(upload: UploadFile, size: int) -> AsyncIterator[bytes]:
    while piece := await upload.read(size):
        yield piece


async def _append_all(store: Batches, name: FileName, pieces: AsyncIterator[bytes]) -> None:
    seq = 0
    async for piece in pieces:
        async with request_timeout():
            try:
                seq = await store.contents.append(name, piece, seq)
            except OtherWriter:  # No one else has this file, so the piece was stored unanswered.
                last = await store.contents.last(name)
                seq = last.seq if last else 0
