"""What a run leaves to be checked. It is read from the servers themselves, with none of Shunter."""

import json
import subprocess
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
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
    small_log: bool = False
    """Events may then leave the log before a reader of all tasks, who was cut off, is back."""

    # What the users saw and did.
    accepted: list[str] = field(default_factory=list)
    answers: list[tuple[Json, Json]] = field(default_factory=list)
    """Each request that a person answered, with the answer, whether or not that arrived."""
    readers: list[tuple[str | None, list[int]]] = field(default_factory=list)
    """Each SSE reader's task, or None for all, and the sequences of its lasting events."""

    replies: dict[str, str] = field(default_factory=dict)
    """The text of each outside call that ended with no error."""
    batches: list[tuple[list[str], list[Json]]] = field(default_factory=list)
    """For each batch, the ids of its lines and, once it has ended, its results."""
    jobs: list[str] = field(default_factory=list)
    """The jobs that a program has accepted."""
    programs: dict[str, Path] = field(default_factory=dict)
    """Each program's journal, by Shunter's address for the program."""

    llm_faults: list[float] = field(default_factory=list)
    """The times at which an llm worker was killed or frozen."""
    log_faults: list[float] = field(default_factory=list)
    """The times at which NATS was killed, or its disk was filled."""

    # What the outside world saw.
    effects: list[Json] = field(default_factory=list)
    model_requests: list[str] = field(default_factory=list)
    """The task of each."""
    last_requested: dict[str, float] = field(default_factory=dict)
    program_notes: list[Json] = field(default_factory=list)
    """The lines of all journals, in the order of time."""

    # What the system holds in the end.
    events: dict[int, Json] = field(default_factory=dict)
    ai_log: list[Json] = field(default_factory=list)
    ledger: list[Json] = field(default_factory=list)
    branches: dict[str, str] = field(default_factory=dict)
    """What `notes.txt` holds on each result branch."""
    held: list[str] = field(default_factory=list)
    """A sentence for each message, slot or lease that has not been given back."""

    def of(self, *types: str) -> list[Json]:
        return [event for event in self.events.values() if event["type"] in types]


async def still_held(nats_url: str, postgres_url: str, gpus: list[Json]) -> list[str]:
    held = [
        f"{gpu['name']} still has calls or leases, or no owner."
        for gpu in gpus
        if gpu["queue"] or gpu["leased_gb"] or not gpu["owner"] or gpu["running"]
    ]
    async with await nats.connect(nats_url.split(",")) as nc:
        js = nc.jetstream()
        for consumer in await js.consumers_info(_LOG):
            count = (consumer.num_pending or 0) + (consumer.num_ack_pending or 0)
            if count and consumer.config.durable_name:
                held.append(f"The queue {consumer.name} has {count} messages.")
        for name, holder in await _leases(js):
            pid = holder.partition(" ")[0].rpartition(":")[2]
            if "memory" not in name and not psutil.pid_exists(int(pid)):
                held.append(f"The lease {name} is held by {holder}, which has died.")
    unsettled = await _rows(postgres_url, "SELECT * FROM ledger WHERE NOT settled")
    return held + [f"${row['usd']} is still reserved for {row['task']}." for row in unsettled]


async def read_the_stores(evidence: Evidence, nats_url: str, postgres_url: str) -> None:
    """The log first, as what leaves it meanwhile is in the archive."""
    events: dict[int, Json] = {}
    async with await nats.connect(nats_url.split(",")) as nc:
        js = nc.jetstream()
        everything = await js.subscribe("shunter.log.>", stream=_LOG, ordered_consumer=True)
        with suppress(TimeoutError):
            while message := await everything.next_msg(timeout=5):
                if (event := json.loads(message.data))["type"] != "llm.delta":
                    events[message.metadata.sequence.stream] = _slim(event)
                if not message.metadata.num_pending:
                    break
    evidence.events = dict(sorted((events | await _archived(postgres_url)).items()))
    evidence.ai_log = await _rows(postgres_url, "SELECT task, call, attempt, status FROM ai_log")
    evidence.ledger = await _rows(postgres_url, "SELECT * FROM ledger")


async def _archived(url: str) -> dict[int, Json]:
    parts = {
        row["hash"].hex.encode(): zlib.decompress(row["data"])
        for row in await _rows(url, "SELECT * FROM parts")
    }
    events = {}
    for row in await _rows(url, "SELECT events FROM archive"):
        for packed in zlib.decompress(row["events"]).split(b"\1"):
            seq, _, _, text = packed.split(b" ", 3)
            whole = b"".join(parts.get(piece, piece) for piece in text.split(b"\0"))
            events[int(seq)] = _slim(json.loads(whole))
    return events


def _slim(event: Json) -> Json:
    """No promise is about prompts, and they are most of a long run's events."""
    bulky = ("brief", "tools", "traits", *["chat"] * (not event["subject"].startswith("_")))
    return event | {"data": {k: v for k, v in event["data"].items() if k not in bulky}}


def read_the_journals(evidence: Evidence) -> None:
    for program, journal in evidence.programs.items():
        lines = journal.read_text().splitlines() if journal.exists() else []
        evidence.program_notes += (json.loads(line) | {"program": program} for line in lines)
    evidence.program_notes.sort(key=lambda note: note["time"])


def read_the_branches(evidence: Evidence, repositories: Path) -> None:
    def git(mirror: Path, *arguments: str) -> str:
        return subprocess.check_output(["git", f"--git-dir={mirror}", *arguments], text=True)

    for mirror in repositories.glob("*/mirror.git"):
        for name in git(mirror, "for-each-ref", "--format=%(refname:short)", "refs/heads").split():
            evidence.branches[name] = git(mirror, "show", f"{name}:notes.txt")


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
