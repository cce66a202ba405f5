"""What a run leaves to be checked. It is read from the servers themselves, with none of Shunter."""

import json
from dataclasses import dataclass, field
from typing import Any

import asyncpg
import nats
import psutil
from nats.js import JetStreamContext
from nats.js.errors import NotFoundError

Json = dict[str, Any]

_LOG = "SHUNTER_LOG"
_LEASES = "KV_shunter-leases"


@dataclass
class Evidence:
    budget_usd: float

    # What the users saw and did.
    accepted: list[str] = field(default_factory=list)
    answers: list[tuple[Json, Json]] = field(default_factory=list)
    """Each request that a person answered, with the answer, whether or not that arrived."""
    readers: list[tuple[str | None, list[int]]] = field(default_factory=list)
    """Each SSE reader's task, or None for all, and the sequences of its lasting events."""

    # What the outside world saw.
    effects: list[Json] = field(default_factory=list)
    model_requests: list[str] = field(default_factory=list)
    """The task of each."""

    # What the system holds in the end.
    events: dict[int, Json] = field(default_factory=dict)
    ai_log: list[Json] = field(default_factory=list)
    ledger: list[Json] = field(default_factory=list)
    held: list[str] = field(default_factory=list)
    """A sentence for each message, slot or lease that has not been given back."""

    def of(self, *types: str) -> list[Json]:
        return [event for event in self.events.values() if event["type"] in types]


async def still_held(nats_url: str, postgres_url: str, gpus: list[Json]) -> list[str]:
    held = [
        f"{gpu['name']} still has calls, or no owner."
        for gpu in gpus
        if gpu["queue"] or not gpu["owner"] or any(model["running"] for model in gpu["models"])
    ]
    async with await nats.connect(nats_url) as nc:
        js = nc.jetstream()
        for consumer in await js.consumers_info(_LOG):
            count = (consumer.num_pending or 0) + (consumer.num_ack_pending or 0)
            if count and consumer.config.durable_name:
                held.append(f"The queue {consumer.name} has {count} messages.")
        for name, holder in await _leases(js):
            if not psutil.pid_exists(int(holder.rpartition(":")[2])):
                held.append(f"The lease {name} is held by {holder}, which has died.")
    unsettled = await _rows(postgres_url, "SELECT * FROM ledger WHERE NOT settled")
    return held + [f"${row['usd']} is still reserved for {row['task']}." for row in unsettled]


async def read_the_stores(evidence: Evidence, nats_url: str, postgres_url: str) -> None:
    async with await nats.connect(nats_url) as nc:
        js, more = nc.jetstream(), True
        everything = await js.subscribe("shunter.log.>", stream=_LOG, ordered_consumer=True)
        while more:
            message = await everything.next_msg(timeout=30)
            if (event := json.loads(message.data))["type"] != "llm.delta":
                evidence.events[message.metadata.sequence.stream] = event
            more = message.metadata.num_pending > 0
    evidence.ai_log = await _rows(postgres_url, "SELECT task, call, attempt, status FROM ai_log")
    evidence.ledger = await _rows(postgres_url, "SELECT * FROM ledger")


async def _leases(js: JetStreamContext) -> list[tuple[str, str]]:
    found: list[tuple[str, str]] = []
    seq = 0
    while True:
        try:
            kept = await js.get_msg(_LEASES, seq + 1, "$KV.shunter-leases.>", next=True)
        except NotFoundError:
            return found
        value, seq = (kept.data or b"").decode(), kept.seq or 0
        found.append((str(kept.subject), json.loads(value)["id"] if "{" in value else value))


async def _rows(url: str, query: str) -> list[Json]:
    database = await asyncpg.connect(url)
    try:
        return [dict(row) for row in await database.fetch(query)]
    finally:
        await database.close()
