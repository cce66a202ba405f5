import asyncio

import pytest

from shunter.client import AsyncClient, Client, ShunterError
from tests.support.scripts import ANSWER, NEEDS_APPROVAL, errands
from tests.support.stack import TOKEN


def test_both_clients_have_the_same_methods():
    blocking, other = ({n for n in dir(kind) if n[0] != "_"} for kind in (Client, AsyncClient))
    assert blocking ^ other == {"to_async"}


async def test_tasks_run_side_by_side_and_one_is_approved_as_it_is_followed(stack):
    await stack.run(errands())
    async with AsyncClient(str(stack.http.base_url), TOKEN) as shunter:
        id = await shunter.submit(NEEDS_APPROVAL)
        others = await asyncio.gather(*(shunter.run(f"Question {n}") for n in range(3)))
        async for _, event in shunter.events(id):
            if event.type == "approval.requested":
                await shunter.decide(event.data.id, "approve")
        assert [task.answer for task in others] == [ANSWER] * 3
        assert (await shunter.task(id)).state == "completed"
        with pytest.raises(ShunterError, match='no task "nothing"'):
            await shunter.task("nothing")
