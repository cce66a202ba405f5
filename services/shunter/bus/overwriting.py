"""Gets deleted text out of NATS's files.

Only a delete by sequence overwrites a message. One that was purged or replaced, or has expired,
stays in its block file until NATS compacts that. It does so within two minutes once over half of
the block is dead, but never while it still appends to the block.
"""

import uuid
from contextlib import suppress
from functools import partial

from nats.js import JetStreamContext
from nats.js.errors import APIError

from . import streams, subjects
from .buckets import Bucket
from .connection import retry_on_outage

_LARGEST_BLOCK = 8 * 1024 * 1024
_FILLER = bytes(256 * 1024)
_FLAG = "compaction"
_PART_OF_THE_LOG = (subjects.LOG, f"OBJ_{streams.BODIES}")
_FILLER_SUBJECTS = {
    subjects.LOG: subjects.FILLER,
    **{f"OBJ_{name}": f"$O.{name}.C._filler" for name in (streams.BODIES, streams.RESPONSES)},
    **{f"KV_{name}": f"$KV.{name}._filler" for name in (streams.CONVERSATIONS, streams.WEBHOOKS)},
}


async def overwrite_message(js: JetStreamContext, stream: str, seq: int) -> None:
    try:
        await retry_on_outage(partial(js.delete_msg, stream, seq))
    except APIError as error:
        if "no message found" not in str(error.description):  # It may have expired just now.
            raise


async def ask_for_compaction(js: JetStreamContext) -> None:
    bucket = Bucket(js, streams.RETIRED)
    while not await bucket.replace(await bucket.get(_FLAG), uuid.uuid4().hex.encode()):
        pass


async def compact_if_asked(js: JetStreamContext, spare_bytes: float) -> None:
    """Fill up the last block of each stream that holds users' text, once for many deletions.

    The filler is there for a moment, in which it must take no more of the log than `spare_bytes`.
    """
    bucket = Bucket(js, streams.RETIRED)
    if not (asked := await bucket.get(_FLAG)).value:
        return
    for stream, subject in _FILLER_SUBJECTS.items():
        info = await retry_on_outage(partial(js.stream_info, stream))
        limit = info.config.max_bytes or 0
        # A stream with a small limit has blocks of a quarter of that.
        block = min(limit // 4, _LARGEST_BLOCK) if limit > 0 else _LARGEST_BLOCK
        if not info.state.messages or (stream in _PART_OF_THE_LOG and block > spare_bytes):
            continue
        with suppress(APIError):  # The stream is full, and so its blocks end soon anyway.
            for _ in range(block // len(_FILLER) + 1):
                await retry_on_outage(partial(js.publish, subject, _FILLER))
        await retry_on_outage(partial(js.purge_stream, stream, subject=subject))
    await bucket.replace(asked, b"")
