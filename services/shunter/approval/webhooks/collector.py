"""Copies the events that a webhook wants from the log to the outbox."""

import json
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta

from shunter.base.digests import digest
from shunter.base.event_types import types_like
from shunter.bus import subjects
from shunter.bus.log import Log
from shunter.config.webhooks import Receiver
from shunter.engine.consumer import Queue
from shunter.engine.handler import Delivery, Handler
from shunter.engine.journal import require_known
from shunter.engine.overflow import own_queue
from shunter.stores.outbox import Outbox, Outgoing
from shunter_schemas import ApprovalNoted, ApprovalRequested, Envelope, Failure

from ..index import Index

_ASKS = (ApprovalNoted.type, ApprovalRequested.type)
_OF_AN_ASK = {"id", "action_type", "risk", "reversible", "description", "impact", "deadline"}
_STALE = timedelta(days=1)


def queues_for(client: str | None, receiver: Receiver) -> Iterator[Queue]:
    """A new webhook hears of the approvals that already wait, and of nothing else that is past."""
    types = types_like(receiver.events)
    asks, others = [t for t in types if t in _ASKS], [t for t in types if t not in _ASKS]
    for kind, some in (("approvals", asks), ("events", others)):
        if filters := tuple(subjects.events(client or "*", type=type) for type in some):
            name = subjects.WEBHOOK_PREFIX + kind
            name = own_queue(name, client) if client else name  # The metrics show it to all.
            yield Queue(name, subjects.LOG, filters, from_now=some is others)


class Collector(Handler):
    def __init__(
        self, log: Log, index: Index, client: str | None, wake: Callable[[], None]
    ) -> None:
        self._log = log
        self._index = index
        self._client = client
        self._wake = wake
        self._outbox = Outbox(log)

    async def handle(self, delivery: Delivery) -> None:
        envelope, now = require_known(await self._log.envelope(delivery)), datetime.now(UTC)
        event, approval = envelope.data, None
        if isinstance(event, ApprovalRequested | ApprovalNoted):
            asked = await self._index.get(envelope.client, approval := event.id)
            is_old_note = isinstance(event, ApprovalNoted) and now - envelope.time > _STALE
            if asked is None or asked.decision or is_old_note:
                return
        outgoing = Outgoing(
            id=f"msg_{digest(envelope.id, self._client)}",  # The scheme forbids dots in it.
            webhook="client" if self._client else "system",
            client=envelope.client,
            task=_task_of(envelope),
            type=envelope.type,
            time=envelope.time,
            next_at=now,
            since=now,
            body=_body(envelope),
            approval=approval,
        )
        await self._outbox.add(envelope.subject, outgoing)
        self._wake()

    async def give_up(self, delivery: Delivery, failure: Failure) -> None:
        """It is among the dead letters."""


def _body(envelope: Envelope) -> str:
    data = envelope.data.model_dump(
        mode="json", include=_OF_AN_ASK if envelope.type in _ASKS else None
    )
    data |= {"client": envelope.client, "task": _task_of(envelope)}
    return json.dumps({"type": envelope.type, "timestamp": envelope.time.isoformat(), "data": data})


def _task_of(envelope: Envelope) -> str | None:
    return None if envelope.subject.startswith("_") else envelope.subject
