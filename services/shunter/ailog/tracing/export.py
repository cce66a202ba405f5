"""Sends the trace of each scope that ends. Its message stays until the collector has it."""

import asyncio
import time
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from hashlib import sha256
from importlib.metadata import version

import structlog
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.trace.export import SpanExportResult
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags
from prometheus_client import Counter

from shunter.base.trace_context import TraceContext
from shunter.bus import subjects
from shunter.bus.log import Log
from shunter.bus.milestones import CLOSING
from shunter.engine.handler import Delivery, Handler, RetryLater
from shunter_schemas import CodingOutput, Envelope, Failure, LlmDelta

from .spans import Span, spans_of

_PATH = "/v1/traces"
_LONGEST_WAIT = 60
_BATCH, _BATCH_WITH_CONTENT = 512, 16
_SCOPE = InstrumentationScope("shunter", version("shunter"))
_EPOCH = datetime.fromtimestamp(0, UTC)

_TRACES = Counter("shunter_trace_exports", "Tries at sending a trace.", ["outcome"])
_SENT, _FAILED, _DROPPED = map(_TRACES.labels, ("sent", "failed", "dropped"))

logger = structlog.get_logger()


class Export(Handler):
    def __init__(self, log: Log, endpoint: str, *, with_content: bool) -> None:
        self._log = log
        self._with_content = with_content
        self._exporter = OTLPSpanExporter(endpoint.rstrip("/").removesuffix(_PATH) + _PATH)
        self._rest_until = 0.0

    async def available(self) -> bool:
        return time.monotonic() >= self._rest_until

    async def handle(self, delivery: Delivery) -> None:
        client, scope, _ = subjects.LaneId.of(delivery.subject)
        if not (scope.startswith("_") or subjects.type_of(delivery.subject) in CLOSING):
            return  # A coding agent's call, which goes with its task.
        history = [
            await self._log.envelope(entry)
            async for entry in self._log.read(subjects.events(client, scope))
            if subjects.type_of(entry.subject) not in (LlmDelta.type, CodingOutput.type)
        ]
        if not history or not TraceContext.of(history[0].traceparent).sampled:
            return
        if await asyncio.to_thread(self._send, history):
            _SENT.inc()
        elif datetime.now(UTC) - delivery.stored_at > timedelta(
            seconds=self._log.tuning.trace_expiry
        ):
            # The exporter doesn't tell an outage from a refusal, which would never end.
            logger.warning("trace.dropped")
            _DROPPED.inc()
        else:
            _FAILED.inc()
            self._rest_until = time.monotonic() + self._log.tuning.trace_rest
            raise RetryLater(min(delivery.count**2, _LONGEST_WAIT))

    async def give_up(self, delivery: Delivery, failure: Failure) -> None:
        """Nobody waits for a trace."""

    def close(self) -> None:
        self._exporter.shutdown()  # type: ignore[no-untyped-call]

    def _send(self, history: list[Envelope]) -> bool:
        context = TraceContext.of(history[0].traceparent)
        spans = [_readable(s, context) for s in spans_of(history, with_content=self._with_content)]
        size = _BATCH_WITH_CONTENT if self._with_content else _BATCH
        batches = (spans[start : start + size] for start in range(0, len(spans), size))
        return all(self._exporter.export(batch) is SpanExportResult.SUCCESS for batch in batches)


def _readable(span: Span, context: TraceContext) -> ReadableSpan:
    """A tracer would choose the ids itself. These are the same whenever a trace is sent again."""

    def with_id(id: str) -> SpanContext:
        return SpanContext(int(context.trace, 16), int(id, 16), False, TraceFlags(1))

    def named(key: str) -> SpanContext:
        return with_id(sha256(f"{context.trace}/{key}".encode()).hexdigest()[:16])

    caller = with_id(context.caller) if context.caller else None
    return ReadableSpan(
        span.name,
        context=named(span.key),
        parent=named(span.parent) if span.parent else caller,
        resource=_resource(span.worker, span.replica),
        attributes={name: value for name, value in span.attributes.items() if value is not None},
        events=[Event(note.name, note.attributes, _nanoseconds(note.time)) for note in span.notes],
        kind=SpanKind.CLIENT if span.calls_out else SpanKind.INTERNAL,
        status=Status() if span.error is None else Status(StatusCode.ERROR, span.error),
        start_time=_nanoseconds(span.start),
        end_time=_nanoseconds(max(span.start, span.end)),  # Two machines' clocks may differ.
        instrumentation_scope=_SCOPE,
    )


@lru_cache(maxsize=256)
def _resource(worker: str, replica: str | None) -> Resource:
    own = {"service.name": f"shunter-{worker}"} | (
        {"service.instance.id": replica} if replica else {}
    )
    return OTELResourceDetector().detect().merge(Resource(own))


def _nanoseconds(time: datetime) -> int:
    return (time - _EPOCH) // timedelta(microseconds=1) * 1000
