"""Counts a handler's failures, and records the messages that keep failing."""

import traceback
from contextlib import suppress

from nats.js.errors import KeyNotFoundError

from shunter.base.text import parse_json, sanitise
from shunter.bus import streams, subjects
from shunter.bus.connection import retry_on_outage
from shunter.bus.log import Conflict, Log, new_envelope
from shunter.bus.subjects import LaneId
from shunter_schemas import DeadLetter, Failure, check_id

from .handler import Delivery


class DeadLetters:
    def __init__(self, log: Log, queue: str, *, vital: bool) -> None:
        self._log = log
        self._queue = queue
        self._vital = vital

    async def count_failure(self, delivery: Delivery) -> int:
        """One more failure; returns the count. Deliveries won't do: a wait or a stop adds one."""
        key = f"{self._queue}.{delivery.seq}"

        async def increment() -> int:
            counts = await self._log.js.key_value(streams.FAILURES)
            count = 1
            with suppress(KeyNotFoundError):
                count += int((await counts.get(key)).value or 0)
            await counts.put(key, str(count).encode())
            return count

        return await retry_on_outage(increment)

    async def record(self, delivery: Delivery, error: Exception) -> Failure:
        """Put the message and its error in the log, beside the task that it belongs to."""
        failure = Failure(
            kind="dead_letter",
            message=sanitise(
                f"The {self._log.source} worker keeps failing on message {delivery.seq}: "
                f"{type(error).__name__}: {error}"
            ),
        )
        if subjects.type_of(delivery.subject) == DeadLetter.type:
            return failure  # It is on record already, and a second one could fail in turn.

        body, traceparent = delivery.payload, None
        with suppress(Exception):  # The fault may be just that the message can't be read.
            body = await self._log.body(delivery)
            traceparent = str(parse_json(body)["traceparent"])
        name = f"dead-{self._queue}-{delivery.seq}"
        if delivery.subject.count(".") > 4:
            lane = LaneId.of(delivery.subject).sibling(name)
        else:
            lane = LaneId(_submitter(delivery), "_inbox", name)
        letter = DeadLetter(
            queue=self._queue,
            subject=delivery.subject,
            sequence=delivery.seq,
            payload=body.decode(errors="replace"),
            failure=failure,
            traceback=sanitise("".join(traceback.format_exception(error))),
            fails_task=self._vital and not lane.scope.startswith("_"),
        )
        with suppress(Conflict):
            await self._log.append(
                new_envelope(letter, lane, 1, self._log.source, traceparent), after=0
            )
        return failure


def _submitter(delivery: Delivery) -> str:
    """A letter holds the whole submission, so only its own client may read it."""
    try:
        return check_id(delivery.subject.rpartition(".")[2])
    except ValueError:
        return "_unknown"
