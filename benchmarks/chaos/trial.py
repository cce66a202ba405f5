"""One run: tasks under faults, a time to settle, and then the evidence."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import aiohttp

from shunter.base.cancellation import stop

from .evidence import Evidence, read_the_branches, read_the_journals, read_the_stores, still_held
from .users import Users

AT_ONCE = 32


@dataclass(frozen=True)
class Target:
    gateways: Sequence[str]
    token: str
    nats_url: str
    postgres_url: str
    repositories: Path


@dataclass(frozen=True)
class Trial:
    tasks: int
    seed: int
    spread_seconds: float
    """The tasks begin over at least this long."""
    settle_seconds: float
    """After the last fault, all must come to rest within this."""
    most_seconds: float

    async def run(
        self, target: Target, evidence: Evidence, hurt: Callable[[asyncio.Event], Awaitable[object]]
    ) -> None:
        """`hurt` goes on until its event says that the last task has begun."""
        token = {"Authorization": f"Bearer {target.token}"}
        connector = aiohttp.TCPConnector(limit=0)
        async with aiohttp.ClientSession(connector=connector, headers=token) as http:
            users = Users(http, target.gateways, evidence, self.seed)
            async with asyncio.TaskGroup() as group:
                always = [users.answer_approvals(), *(users.watch(None) for _ in target.gateways)]
                begun = asyncio.Event()
                working = group.create_task(self._do_tasks(users, begun))
                others = [*map(group.create_task, always)]
                with suppress(TimeoutError):  # The checker then says what is missing.
                    async with asyncio.timeout(self.most_seconds) as limit:
                        await hurt(begun)
                        limit.reschedule(asyncio.get_running_loop().time() + self.settle_seconds)
                        await asyncio.wait([working])
                        await _come_to_rest(users, target, evidence)
                await read_the_stores(evidence, target.nats_url, target.postgres_url)
                read_the_branches(evidence, target.repositories)
                read_the_journals(evidence)
                await _let_readers_catch_up(evidence)
                await stop(working, *others)

    async def _do_tasks(self, users: Users, begun: asyncio.Event) -> None:
        room = asyncio.Semaphore(AT_ONCE)
        async with asyncio.TaskGroup() as tasks:
            for number in range(self.tasks):
                await asyncio.gather(
                    room.acquire(), asyncio.sleep(self.spread_seconds / self.tasks)
                )
                tasks.create_task(users.do_task(number)).add_done_callback(lambda _: room.release())
            begun.set()


async def _come_to_rest(users: Users, target: Target, evidence: Evidence) -> None:
    evidence.held = ["The servers did not answer."]
    while evidence.held:
        await asyncio.sleep(0.5)
        gpus = (await users.ask("GET", "/v1/gpus"))["items"]
        await users.ask("GET", "/v1/tasks?limit=1")  # It is answered once PostgreSQL is back.
        evidence.held = await still_held(target.nats_url, target.postgres_url, gpus)


async def _let_readers_catch_up(evidence: Evidence) -> None:
    last = max(evidence.events)
    with suppress(TimeoutError):
        async with asyncio.timeout(30):
            while any(last not in seen[-9:] for task, seen in evidence.readers if not task):  # noqa: ASYNC110
                await asyncio.sleep(0.1)
