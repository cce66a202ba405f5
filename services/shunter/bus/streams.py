"""The streams and buckets that Shunter needs. Any number of replicas may set them up at once."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from nats.aio.client import Client
from nats.js import JetStreamContext, api
from nats.js.errors import APIError, NotFoundError

from shunter.base.errors import SetupError
from shunter.config.root import Config
from shunter.config.servers import OLDEST_NATS
from shunter_schemas.limits import MAX_BODY_BYTES

from . import subjects
from .connection import is_outage, retry_on_outage

BODIES = "shunter-bodies"
REPLIES = "shunter-replies"
RESPONSES = "shunter-responses"
FAILURES = "shunter-failures"
LEASES = "shunter-leases"
SETTINGS = "shunter-settings"
SCHEDULES = "shunter-schedules"
JOBS = "shunter-jobs"
CONVERSATIONS = "shunter-conversations"
ACCESS = "shunter-access"
MEASUREMENTS = "shunter-measurements"
RETIRED = "shunter-retired"
SESSIONS = "shunter-sessions"
WEBHOOKS = "shunter-webhooks"
BATCHES = "shunter-batches"
GPU_DAYS = "shunter-gpu-days"
SELDOM_WRITTEN = (ACCESS, SETTINGS)

SESSION_SECONDS = 7 * 86400
RESPONSE_SECONDS = 2 * 86400
GB = 1024**3
_NO_ROOM = 10047


async def set_up(nc: Client, config: Config) -> None:
    check_version(nc)
    js, replicas = nc.jetstream(), config.nats_replicas
    await check_not_half_restored(js)
    for stream in _streams(config):
        create = partial(js.add_stream, stream, num_replicas=replicas)
        await retry_on_outage(partial(_ensure, js, str(stream.name), create, replicas, stream))
    room = max(int(config.log_max_gb * GB) // 8, 2 * MAX_BODY_BYTES)
    responses = api.StreamConfig(max_age=RESPONSE_SECONDS, max_bytes=room)
    buckets: dict[str, Callable[[], Awaitable[object]]] = {
        f"OBJ_{BODIES}": partial(js.create_object_store, BODIES, replicas=replicas),
        f"OBJ_{REPLIES}": partial(js.create_object_store, REPLIES, replicas=replicas, ttl=60),
        f"OBJ_{RESPONSES}": partial(
            js.create_object_store,
            RESPONSES,
            replicas=replicas,
            ttl=responses.max_age,
            max_bytes=responses.max_bytes,
        ),
        f"KV_{FAILURES}": partial(
            js.create_key_value, bucket=FAILURES, replicas=replicas, ttl=86400
        ),
        f"KV_{SESSIONS}": partial(
            js.create_key_value, bucket=SESSIONS, replicas=replicas, ttl=SESSION_SECONDS
        ),
        **{
            f"KV_{name}": partial(js.create_key_value, bucket=name, replicas=replicas)
            for name in (
                LEASES,
                SETTINGS,
                SCHEDULES,
                JOBS,
                CONVERSATIONS,
                ACCESS,
                RETIRED,
                MEASUREMENTS,
                WEBHOOKS,
                BATCHES,
                GPU_DAYS,
            )
        },
    }
    for name, create_bucket in buckets.items():
        wanted = responses if name == f"OBJ_{RESPONSES}" else api.StreamConfig()
        await retry_on_outage(partial(_ensure, js, name, create_bucket, replicas, wanted))


async def check_not_half_restored(js: JetStreamContext) -> None:
    with suppress(NotFoundError):
        await retry_on_outage(partial(js.stream_info, subjects.RESTORING))
        fix = "Run `shunter restore` again, which starts afresh."
        raise SetupError(f"A restore into this system has not finished. {fix}")


def check_version(nc: Client) -> None:
    version = nc.connected_server_version
    if (version.major, version.minor) < OLDEST_NATS:
        raise SetupError(
            f"The NATS server is version {version.major}.{version.minor}, but Shunter needs 2.12 "
            "or newer. Upgrade it, or leave out nats_url."
        )


def _streams(config: Config) -> list[api.StreamConfig]:
    room = int(config.log_max_gb * GB)
    return [
        api.StreamConfig(
            name=subjects.LOG,
            subjects=["shunter.log.>", subjects.resent(), subjects.FILLER],
            max_bytes=room,
            discard=api.DiscardPolicy.NEW,
            allow_direct=True,
            allow_msg_ttl=True,
            republish=api.RePublish(src="shunter.log.>", dest=subjects.stored()),
        ),
        # Outsiders write here, so it has no schedules, batches or rollups. One publisher's
        # Nats-Msg-Id suppresses another's, so the duplicate window is the shortest allowed.
        api.StreamConfig(
            name=subjects.INBOX,
            subjects=[subjects.submit("*")],
            retention=api.RetentionPolicy.WORK_QUEUE,
            max_bytes=max(room // 8, 2 * MAX_BODY_BYTES),
            discard=api.DiscardPolicy.NEW,
            duplicate_window=0.1,
        ),
        api.StreamConfig(
            name=subjects.FILES,
            subjects=[subjects.file()],
            max_bytes=max(room // 2, 2 * MAX_BODY_BYTES),
            discard=api.DiscardPolicy.NEW,
            allow_direct=True,
        ),
        # Schedules force rollups on and rule out `discard: new`, so the log can't hold them.
        api.StreamConfig(
            name=subjects.TIMERS,
            subjects=["shunter.timer.>"],
            retention=api.RetentionPolicy.WORK_QUEUE,
            allow_msg_schedules=True,
            allow_rollup_hdrs=True,
        ),
    ]


async def _ensure(
    js: JetStreamContext,
    name: str,
    create: Callable[[], Awaitable[object]],
    replicas: int,
    wanted: api.StreamConfig,
) -> None:
    """Create the stream, or bring it up to date. What an operator has set stays."""
    try:
        try:
            current = (await js.stream_info(name)).config
        except NotFoundError:
            await create()
            return
        sized = replace(
            current,
            max_bytes=wanted.max_bytes or current.max_bytes,
            max_age=wanted.max_age or current.max_age,
            num_replicas=replicas,
            subjects=[*dict.fromkeys([*(current.subjects or ()), *(wanted.subjects or ())])],
            republish=current.republish or wanted.republish,
        )
        if sized != current:
            await js.update_stream(sized)
    except APIError as error:
        if is_outage(error):
            raise
        fix = "Lower log_max_gb." if error.err_code == _NO_ROOM else "Check nats_replicas."
        raise SetupError(f"NATS refused the stream {name}: {error.description}. {fix}") from None
