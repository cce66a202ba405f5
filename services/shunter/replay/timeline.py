"""A task's events as a tree: each lane hangs below the event that opened it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime

from shunter.view.summaries import summary_of
from shunter_schemas import (
    AttemptReport,
    Charge,
    Envelope,
    Model,
    Usd,
)


class TimelineEntry(Model):
    """One event, as a line of the timeline."""

    seq: int | None
    """Its place in the log. An exported file doesn't have it."""
    id: str
    """Its lane, and its number there."""
    depth: int
    type: str
    time: datetime
    seconds: float
    """Since the task was submitted."""
    worker: str
    caused_by: str | None
    """The input from another lane, or the timer, that it answers."""
    summary: str
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    cost_usd: Usd | None = None

    @property
    def lane(self) -> str:
        return self.id.partition("/")[0]


def short_id(id: str) -> str:
    """An event's id, without its client and its task."""
    return id.split("/", 2)[-1]


def timeline(events: Sequence[Envelope], seqs: Sequence[int] = ()) -> Iterator[TimelineEntry]:
    seq_of = dict(zip((event.id for event in events), seqs, strict=False))
    lanes: dict[str, list[Envelope]] = defaultdict(list)
    opened_by: dict[str | None, list[str]] = defaultdict(list)
    seen: set[str] = set()
    for event in events:
        if event.lane not in lanes:
            opened_by[event.causedby if event.causedby in seen else None].append(event.lane)
        lanes[event.lane].append(event)
        seen.add(event.id)

    def below(opener: str | None, depth: int) -> Iterator[TimelineEntry]:
        for lane in opened_by[opener]:
            before = None
            for event in lanes[lane]:
                cause = None if event.causedby == before else event.causedby
                yield _moment(event, seq_of.get(event.id), depth, events[0].time, cause)
                yield from below(event.id, depth + 1)
                before = event.id

    return below(None, 0)


def _moment(
    envelope: Envelope, seq: int | None, depth: int, start: datetime, cause: str | None
) -> TimelineEntry:
    event = envelope.data
    usage = event.response.usage if isinstance(event, AttemptReport) else None
    return TimelineEntry(
        seq=seq,
        id=short_id(envelope.id),
        depth=depth,
        type=envelope.type,
        time=envelope.time,
        seconds=(envelope.time - start).total_seconds(),
        worker=envelope.source.removeprefix("shunter/"),
        caused_by=cause and short_id(cause),
        summary=summary_of(event),
        prompt_tokens=usage.prompt_tokens if usage else None,
        completion_tokens=usage.completion_tokens if usage else None,
        cost_usd=event.cost_usd if isinstance(event, Charge) else None,
    )
