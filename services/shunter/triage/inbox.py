"""The inbox: each message on `shunter.submit.<client>` becomes a task or a `task.rejected`."""

import asyncio
from contextlib import suppress
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from nats.js.errors import NotFoundError

from shunter.base.digests import id_from_key
from shunter.base.errors import Refused
from shunter.base.parsing import parse_body
from shunter.bus import subjects
from shunter.bus.connection import retry_on_outage
from shunter.bus.log import Conflict, Log, new_envelope
from shunter.bus.queries import Unavailable
from shunter.bus.subjects import LaneId
from shunter.engine.handler import Delivery, Handler, RetryLater
from shunter.intake.admission import Admission
from shunter.intake.validation import parse_submission
from shunter_schemas import Failure, TaskRejected, check_id

_LOOKS, _LOOK_AGAIN = 10, 0.01  # Long enough for another replica to admit one message.
_COME_BACK, _ARCHIVE_BACK = 0.25, 5


class Inbox(Handler):
    def __init__(self, log: Log, admission: Admission) -> None:
        self._log = log
        self._admission = admission
        self._in_line: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()

    async def handle(self, delivery: Delivery) -> None:
        if (conversation := _conversation(delivery.payload)) is None:
            return await self._admit(delivery)
        # Messages are handled side by side, but a conversation's must be admitted in order.
        async with self._in_line.setdefault((delivery.subject, conversation), asyncio.Lock()):
            for _ in range(_LOOKS):
                if not await self._has_earlier(delivery, conversation):
                    return await self._admit(delivery)
                await asyncio.sleep(_LOOK_AGAIN)
        raise RetryLater(_COME_BACK)

    async def give_up(self, delivery: Delivery, failure: Failure) -> None:
        await self._reject(delivery, failure.message, None)

    async def _has_earlier(self, delivery: Delivery, conversation: str) -> bool:
        """A message leaves the inbox when it is acknowledged, so few come before this one."""
        seq = 0
        with suppress(NotFoundError):
            while True:
                get = partial(self._log.js.get_msg, subjects.INBOX, seq + 1, delivery.subject)
                found = await retry_on_outage(partial(get, next=True))
                if (seq := found.seq or delivery.seq) >= delivery.seq:
                    break
                if _conversation(found.data or b"") == conversation:
                    return True
        return False

    async def _admit(self, delivery: Delivery) -> None:
        # Outsiders choose the headers, so the body is never taken by reference here.
        headers = delivery.headers or {}
        body = None
        try:
            body = parse_body(delivery.payload)
            submission = parse_submission(body)
            await self._admission.admit(
                _client(delivery), submission, _key(delivery), headers.get("traceparent")
            )
        except Refused as refusal:
            await self._reject(delivery, str(refusal), body)
        except Unavailable:  # The id is of an archived task, and the archive is down.
            raise RetryLater(_ARCHIVE_BACK) from None

    async def _reject(self, delivery: Delivery, reason: str, body: Any) -> None:
        fields = body if isinstance(body, dict) else {}
        task_id, metadata = fields.get("task_id"), fields.get("metadata")
        rejected = TaskRejected(
            reason=reason,
            task_id=task_id[:200] if isinstance(task_id, str) else None,
            metadata=metadata if isinstance(metadata, dict) else None,
        )
        try:
            client = check_id(_client(delivery))
        except ValueError:
            client = "_unknown"
        task = rejected.task_id or id_from_key(_key(delivery))
        scope = f"_rejected-{id_from_key(_position(delivery))}"
        lane = LaneId(client, scope, subjects.inbox_lane(task))
        traceparent = (delivery.headers or {}).get("traceparent")
        with suppress(Conflict):
            await self._log.append(
                new_envelope(rejected, lane, 1, self._log.source, traceparent), after=0
            )


def _conversation(payload: bytes) -> str | None:
    with suppress(Refused):
        match b"conversation" in payload and parse_body(payload):
            case {"conversation": str(id)}:
                return id
    return None


def _client(delivery: Delivery) -> str:
    return delivery.subject.rpartition(".")[2]


def _key(delivery: Delivery) -> str:
    return (delivery.headers or {}).get("Nats-Msg-Id") or _position(delivery)


def _position(delivery: Delivery) -> str:
    """The same for each delivery of a message, and for no other, even if the inbox is made anew."""
    return f"{delivery.seq}@{delivery.stored_at.isoformat()}"
