"""The one stream that holds every event: conditional appends, and reads without a consumer."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Self

from nats import errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.errors import NoRespondersError
from nats.js.api import RawStreamMsg
from nats.js.errors import APIError, NotFoundError

from shunter.base.trace_context import first_span, next_span
from shunter.config.root import Config
from shunter.config.secrets import Secrets
from shunter_schemas import Envelope, Event, Json, TaskSubmitted

from . import streams, subjects
from .abridging import is_abridged, unabridged
from .bodies import REFERENCE, Bodies
from .connection import CONFLICTS, REQUEST_TIMEOUT, retry_on_outage
from .continuations import Continuations
from .requests import StreamRequests
from .retired import Retired, RetiredScopes
from .room import Room
from .subjects import LaneId

_PAGE, _PAGE_BYTES = 256, 1024 * 1024
_DELTA_TTL = "10m"
_FOLLOWER_TIMEOUT = 0.25
_PREVIOUS = "Nats-Expected-Last-Subject-Sequence"


class Conflict(Exception):
    """The lane has an event that the writer hadn't seen."""


@dataclass(frozen=True, slots=True)
class Entry:
    """A stored message. `Log.body` gives the event that it carries."""

    seq: int
    subject: str
    payload: bytes
    headers: Mapping[str, str] | None

    @property
    def previous(self) -> int | None:
        """The sequence of the event before it in its lane, or 0. A restored entry may not say."""
        previous = (self.headers or {}).get(_PREVIOUS)
        return None if previous is None else int(previous)

    @classmethod
    def of(cls, message: Msg) -> Self:
        """The entry in a direct get's reply, or in the log's repetition of what it stored."""
        headers = message.headers or {}
        return cls(int(headers["Nats-Sequence"]), headers["Nats-Subject"], message.data, headers)


def new_envelope(
    event: Event, lane: LaneId, key: object, source: str, cause: Envelope | str | None
) -> Envelope:
    """Wrap an event. `key` is unique within the lane; a `cause` in text is a traceparent."""
    return Envelope(
        id=f"{lane.client}/{lane.scope}/{lane.name}/{key}",
        source=f"shunter/{source}",
        type=event.type,
        dataversion=event.version,
        time=datetime.now(UTC),
        subject=lane.scope,
        client=lane.client,
        lane=lane.name,
        to=route.lane if (route := event.route) else None,
        causedby=cause.id if isinstance(cause, Envelope) else None,
        traceparent=next_span(cause.traceparent)
        if isinstance(cause, Envelope)
        else first_span(cause),
        data=event,
    )


class Log:
    """Every method waits out an outage of NATS."""

    def __init__(self, nc: Client, config: Config, source: str) -> None:
        self.nc = nc
        self.js = nc.jetstream(timeout=REQUEST_TIMEOUT)
        self.source = source
        self.tuning = config.tuning
        self.room = Room(self.js, config)
        self._requests = StreamRequests(nc, subjects.LOG)
        self.file_requests = StreamRequests(nc, subjects.FILES)
        self._writes: dict[object, float] = {}
        self._continuations = Continuations(self._stored_event)
        self._bodies = Bodies(nc, streams.BODIES)
        self._retired = RetiredScopes(self.js)
        self._secrets = Secrets.of(config)
        self._replicated = config.nats_replicas > 1

    async def append(self, envelope: Envelope, after: int) -> int:
        """Store the event if its lane still ends at sequence `after`, and return its sequence."""
        lane = LaneId(envelope.client, envelope.subject, envelope.lane)
        if isinstance(envelope.data, TaskSubmitted) and await self.retired(*lane[:2]):
            raise Conflict
        document = self._continuations.shortened(envelope).model_dump_json()
        with self.writing():
            seq = await self._append(lane, envelope, self._secrets.redact(document).encode(), after)
        self._continuations.note(envelope, seq)
        return seq

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Marks a write that waits out an outage, so that `stalled` can report it."""
        self._writes[write := object()] = time.monotonic()
        try:
            yield
        finally:
            del self._writes[write]

    @property
    def stalled(self) -> bool:
        """Whether NATS has not taken a write for some time, as when its disk is full."""
        oldest = next(iter(self._writes.values()), None)
        return oldest is not None and time.monotonic() - oldest > self.tuning.stalled_write

    async def _append(self, lane: LaneId, envelope: Envelope, body: bytes, after: int) -> int:
        subject, payload, headers = await self._pack(lane, envelope, body)
        # Every write to a lane carries this very filter: a cluster misses writes that use another.
        headers[_PREVIOUS] = str(after)
        headers["Nats-Expected-Last-Subject-Sequence-Subject"] = lane.filter
        tries = 0

        async def publish() -> int:
            nonlocal tries
            tries += 1
            try:
                return await self._requests.publish(subject, payload, headers)
            except APIError as error:
                if error.err_code not in CONFLICTS:
                    raise
            # A try that timed out may have been stored, and then we conflict with ourselves.
            if tries > 1:
                winner = await self._after(lane.filter, after)
                if winner is None:
                    raise TimeoutError("an earlier try is still in flight")
                if winner.payload == payload:
                    return winner.seq
            raise Conflict

        try:
            return await retry_on_outage(publish)
        except Conflict:
            if name := headers.get(REFERENCE):  # No event will ever refer to it.
                await self._bodies.delete(name)
            raise

    async def show(self, envelope: Envelope) -> None:
        """Publish a delta: outside every lane, short-lived, and unconfirmed."""
        if self.nc.is_connected:
            lane = LaneId(envelope.client, envelope.subject, subjects.LIVE)
            body = self._secrets.redact(envelope.model_dump_json()).encode()
            subject, payload, headers = await self._pack(lane, envelope, body)
            await self.nc.publish(subject, payload, headers=headers | {"Nats-TTL": _DELTA_TTL})

    async def is_followed(self, client: str, scope: str) -> bool:
        """Whether a gateway streams the scope's events to somebody."""
        try:
            await self.nc.request(subjects.followers(client, scope), b"", _FOLLOWER_TIMEOUT)
        except errors.Error as error:
            return not isinstance(error, NoRespondersError)
        return True

    async def read(self, filter: str, after: int = 0) -> AsyncIterator[Entry]:
        """Every matching entry past sequence `after` that was stored when the read began."""
        async for page in self.pages(filter, after):
            for entry in page:
                yield entry

    async def pages(self, filter: str, after: int) -> AsyncIterator[list[Entry]]:
        """The entries that `read` gives, in the batches that the server sends. No batch is empty.

        NATS seeks a wildcard's next match message by message, to the log's end if there is none.
        So a read of one scope, whose events may all be old, never asks for more than there are.
        """
        of_one_scope = LaneId.of(filter).scope != "*"

        async def may_have_more(than: int) -> bool:
            return not of_one_scope or bool((last := await self.last(filter)) and last.seq > than)

        pending = 1 if of_one_scope else _PAGE
        if after and not await may_have_more(after):
            return
        while pending:
            entries, pending = await self._get(filter, after, min(pending, _PAGE))
            after = entries[-1].seq if entries else after
            # Any replica may answer a direct get, also one that lags. The leader knows the end.
            may_lag = self._replicated and not pending and await may_have_more(after)
            if may_lag and (missed := await self._after(filter, after)):
                entries, after, pending = [*entries, missed], missed.seq, 1
            if entries:
                yield entries

    async def last_of_each_subject(self, filter: str, most: int) -> list[Entry]:
        """The latest entry of each matching subject, or none if they are too many or too large."""
        query = {"multi_last": [filter], "batch": most, "max_bytes": _PAGE_BYTES}
        entries, pending = await self._direct_get(query)
        return [] if pending else entries

    async def at_any_replica(self, seq: int) -> Entry | None:
        """Far quicker than `at`, but a replica that lags may not have the entry yet."""
        entries, _ = await self._direct_get({"seq": seq, "batch": 1})
        return entries[0] if entries and entries[0].seq == seq else None

    async def retired(self, client: str, scope: str) -> bool:
        """Whether the scope has left the log, or is about to."""
        return await self._retired.has(client, scope)

    async def first(self, filter: str) -> Entry | None:
        return await self._after(filter, 0)

    async def last(self, filter: str) -> Entry | None:
        return await from_leader(partial(self.js.get_last_msg, subjects.LOG, filter))

    async def at(self, seq: int) -> Entry:
        if (entry := await from_leader(partial(self.js.get_msg, subjects.LOG, seq))) is None:
            raise LookupError(f"the log has no entry {seq}")
        return entry

    async def end(self) -> int:
        """The sequence of the latest entry."""
        return (await retry_on_outage(partial(self.js.stream_info, subjects.LOG))).state.last_seq

    async def count(self, filter: str) -> int:
        entries, pending = await self._get(filter, 0, 1)
        return len(entries) + pending

    async def envelope(self, entry: Entry) -> Envelope:
        """The whole event. Raises Retired if its scope has left the log since it was read."""
        envelope = Envelope.model_validate_json(await self.stored(entry))
        if not subjects.is_in_a_lane(entry.subject):
            return envelope
        return await self._continuations.whole(envelope, entry.seq)

    async def body(self, entry: Entry) -> bytes:
        """The whole event, as JSON."""
        body, type = await self.stored(entry), subjects.type_of(entry.subject)
        return await self._continuations.whole_body(body, type, entry.seq)

    async def stored(self, entry: Entry) -> bytes:
        """The event, whose chat may only continue an earlier one's."""
        in_a_lane = subjects.is_in_a_lane(entry.subject)
        if not (in_a_lane or subjects.is_live(entry.subject)):
            return entry.payload  # A submission is an outsider's own bytes, headers and all.
        body = await self._bodies.unpack(entry.payload, entry.headers)
        if in_a_lane and is_abridged(body):
            return await unabridged(body, partial(self._source, LaneId.of(entry.subject)[:2]))
        return body

    async def _stored_event(self, scope: tuple[str, str], seq: int) -> Envelope:
        body = await self._source(scope, seq)
        if is_abridged(body):
            body = await unabridged(body, partial(self._source, scope))
        return Envelope.model_validate_json(body)

    async def _source(self, scope: tuple[str, str], seq: int) -> bytes:
        """The bytes of an event that a later one of this scope refers to."""
        try:
            entry = await self.at(seq)
            return await self._bodies.unpack(entry.payload, entry.headers)
        except (LookupError, NotFoundError):
            if await self.retired(*scope):
                raise Retired from None
            raise

    async def _pack(
        self, lane: LaneId, envelope: Envelope, body: bytes
    ) -> tuple[str, bytes, dict[str, str]]:
        payload, headers = await self._bodies.pack(body, f"{lane.client}/{lane.scope}")
        queue = route.queue if (route := envelope.data.route) else subjects.NOBODY
        return lane.subject(envelope.type, queue), payload, headers

    async def _get(self, filter: str, after: int, most: int) -> tuple[list[Entry], int]:
        """The next matching entries, and the number of those that remain."""
        query = {"seq": after + 1, "next_by_subj": filter, "batch": most, "max_bytes": _PAGE_BYTES}
        return await self._direct_get(query)

    async def _direct_get(self, query: Json) -> tuple[list[Entry], int]:
        messages, pending = await retry_on_outage(partial(self._requests.get, query))
        return [*map(Entry.of, messages)], pending

    async def _after(self, filter: str, seq: int) -> Entry | None:
        return await from_leader(partial(self.js.get_msg, subjects.LOG, seq + 1, filter, next=True))


async def from_leader(get: Callable[[], Awaitable[RawStreamMsg]]) -> Entry | None:
    try:
        found = await retry_on_outage(get)
    except NotFoundError:
        return None
    assert found.seq
    assert found.subject
    return Entry(found.seq, found.subject, found.data or b"", found.headers)
