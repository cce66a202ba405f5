"""Runs a world under the worst deliveries that NATS is allowed to make."""

import asyncio
from collections import Counter
from contextlib import suppress

from hypothesis import strategies as st

from shunter_schemas import Outcome, Request

from .world import Crash

RANDOM = st.randoms(use_true_random=True)  # Seeded by Hypothesis.


async def stir(world, random, cancel_at=None, person=None):
    """Deliver at random: out of order, again, two at once, to either replica, with crashes."""
    crashes = 4  # Fewer than would make the engine give up on one effect.
    for step in range(3000):
        if step == cancel_at:
            world.log.crash_after = random.choice([1, None])
            with suppress(Crash):
                await world.cancel()
        while person and world.waiting and (not world.pending or random.random() < 0.2):
            world.log.crash_after = random.choice([1, None])
            with suppress(Crash):
                await person(random.choice(world.waiting))
        if not world.pending:
            return
        world.log.crash_after = None
        if crashes and random.random() < 0.1:
            crashes, world.log.crash_after = crashes - 1, random.randint(1, 3)
        chosen = {random.choice(world.pending), random.choice(world.queued)}
        chosen = sorted(chosen, key=lambda entry: entry.seq)
        await asyncio.gather(*(world.deliver(entry, random.randrange(2)) for entry in chosen))
    raise AssertionError("the task never came to rest")


def assert_all_work_ended(history):
    history.assert_sound()
    asked = Counter(request.route.lane for request in history.of(Request))
    ended = Counter(e.lane for e in history if isinstance(e.data, Outcome))
    assert set(asked.values()) <= {1}
    assert asked == ended
