"""A coding job's token. The job's own lane vouches for it, so it ends with the attempt."""

import hashlib
import re
import secrets

from shunter.bus.log import Log
from shunter.bus.subjects import LaneId
from shunter.engine.effect_state import EffectState
from shunter_schemas import CodingStarted, Envelope

_TOKEN = re.compile(r"job" + r"\.([\w-]{1,64})" * 3 + r"\.[0-9a-f]{48}", re.ASCII)


def new_token(job: LaneId) -> str:
    return ".".join(["job", *job, secrets.token_hex(24)])


def digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


def job_of(token: str) -> LaneId | None:
    """The job that a token claims to be of."""
    return LaneId(*found.groups()) if (found := _TOKEN.fullmatch(token)) else None


async def claim_for(log: Log, job: LaneId, token: str) -> Envelope | None:
    """The claim of the open attempt that was given this token."""
    state, claim = EffectState(), None
    async for entry in log.read(job.filter):
        envelope = await log.envelope(entry)
        state = state.after(event := envelope.data)
        if isinstance(event, CodingStarted):
            claim = envelope if digest(token) in event.token_digests else None
    return claim if state.claim and not state.cancelled else None


def calls_of(job: str, attempt: int) -> str:
    """The prefix of the lanes of an attempt's model calls."""
    return f"{job}-{attempt}-call-"
