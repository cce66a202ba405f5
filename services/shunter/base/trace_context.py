"""W3C trace context."""

import hashlib
import random
import re
import secrets
from typing import NamedTuple

_TRACEPARENT = re.compile(r"00-(?!0{32})([0-9a-f]{32})-((?!0{16})[0-9a-f]{16})-([0-9a-f]{2})")


class TraceContext(NamedTuple):
    trace: str
    span: str
    flags: str

    @classmethod
    def of(cls, traceparent: str | None) -> "TraceContext":
        """The header's context, or a new trace if it is missing or malformed."""
        if found := _TRACEPARENT.fullmatch(traceparent or ""):
            return cls(*found.groups())
        trace = secrets.token_hex(16)
        return cls(trace, _no_caller(trace), "01")

    @property
    def caller(self) -> str | None:
        """In a scope's first event: the caller's span, unless Shunter began the trace."""
        return None if self.span == _no_caller(self.trace) else self.span

    @property
    def sampled(self) -> bool:
        return bool(int(self.flags, 16) & 1)

    def __str__(self) -> str:
        return f"00-{self.trace}-{self.span}-{self.flags}"


def _no_caller(trace: str) -> str:
    """The span id that marks a trace as begun here."""
    return hashlib.sha256(trace.encode()).hexdigest()[:16]


def first_span(caller: str | None) -> str:
    """The traceparent of an event that comes from outside: the caller's own, or a new trace."""
    return str(TraceContext.of(caller))


def next_span(parent: str | None) -> str:
    """A traceparent in the trace of `parent`, or in a new trace if that is missing or malformed."""
    trace, _, flags = TraceContext.of(parent)
    return f"00-{trace}-{random.getrandbits(64) or 1:016x}-{flags}"
