"""The inbox: each message on `shunter.submit.<client>` becomes a task or a `task.rejected`."""

from contextlib import suppress
from typing import Any

from shunter.runtime.admission import Admission, id_from_key
from shunter.runtime.errors import Refused
from shunter.runtime.handler import Delivery, Handler
from shunter.runtime.log import Conflict, Log, seal
from shunter.runtime.parsing import parse_as, parse_body
from shunter.runtime.subjects import LaneId
from shunter_schemas import Failure, Submission, TaskRejected, check_id


class Inbox(Handler):
    def __init__(self, log: Log, admission: Admission) -> None:
        self._log = log
        self._admission = admission

    async def handle(self, delivery: Delivery) -> None:
        # Outsiders choose the headers, so the body is never taken by reference here.
        headers = delivery.headers or {}
        key = headers.get("Nats-Msg-Id") or _position(delivery)
        body = None
        try:
            body = parse_body(delivery.payload)
            submission = parse_as(Submission, body)
            await self._admission.admit(
                _client(delivery), submission, key, headers.get("traceparent")
            )
        except Refused as refusal:
            await self._reject(delivery, str(refusal), body)

    async def give_up(self, delivery: Delivery, failure: Failure) -> None:
        await self._reject(delivery, failure.message, None)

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
        lane = LaneId(client, f"_rejected-{id_from_key(_position(delivery))}", "inbox")
        traceparent = (delivery.headers or {}).get("traceparent")
        with suppress(Conflict):
            await self._log.append(seal(rejected, lane, 1, self._log.source, traceparent), after=0)


def _client(delivery: Delivery) -> str:
    return delivery.subject.rpartition(".")[2]


def _position(delivery: Delivery) -> str:
    """The same for each delivery of a message, and for no other, even if the inbox is made anew."""
    return f"{delivery.seq}@{delivery.stored_at.isoformat()}"
