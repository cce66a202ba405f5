"""A request that every replica answers."""

import asyncio
from contextlib import suppress

from nats import errors
from nats.aio.client import Client


async def ask_all(nc: Client, subject: str, body: bytes, count: int, seconds: float) -> list[bytes]:
    """The answers, once there are `count` of them or the time is up."""
    answers: list[bytes] = []
    inbox = await nc.subscribe(nc.new_inbox())
    try:
        await nc.publish(subject, body, reply=inbox.subject)
        with suppress(TimeoutError, errors.NoRespondersError):
            async with asyncio.timeout(seconds):
                while len(answers) < count and (answer := (await inbox.next_msg(None)).data):
                    answers.append(answer)
    finally:
        with suppress(errors.Error):
            await inbox.unsubscribe()
    return answers
