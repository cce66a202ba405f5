"""A backup of servers that people run themselves."""

import asyncio

import asyncpg
import pytest

from shunter import backup
from shunter.backup import snapshots
from shunter.runtime.consumer import Queue
from shunter.runtime.errors import SetupError
from shunter.runtime.queues import QUEUES
from shunter.runtime.replicas import has_replica
from shunter.testing import call
from shunter_schemas import ToolRequested
from tests.support.fake_tools import office
from tests.support.scripts import doing
from tests.support.stack import TASK_WORKERS
from tests.support.waiting import until


@pytest.mark.slow
async def test_a_write_that_had_leave_at_the_backup_is_put_to_a_person_after_a_restore(
    stack, postgres_url, tmp_path, monkeypatch
):
    tools = office()
    monkeypatch.setattr("shunter.executor.worker.Sources", lambda *_: tools)
    stack.configure(postgres_url=postgres_url)
    with monkeypatch.context() as stalled:
        of_events = Queue.of_events
        stalled.setattr(Queue, "of_events", lambda q: of_events("tools-x" if q == "tools" else q))
        await stack.run(doing(call("mail__send", to="ann")))
    id = await stack.submit()
    await stack.answer((await stack.pending())[0])
    await stack.seen(ToolRequested)
    with pytest.raises(SetupError, match="triage worker is running"):
        await backup.save(stack.config, tmp_path / "saved")

    workers = TASK_WORKERS
    await asyncio.gather(*map(stack.stop, [*workers, "gateway"]))

    async def idle():
        return not any([await has_replica(stack.log.js, name) for name in QUEUES])

    await until(idle)
    await backup.save(stack.config, tmp_path / "saved")
    for name in await snapshots.names(stack.log.js):
        await stack.log.js.delete_stream(name)
    database = await asyncpg.connect(postgres_url)
    await database.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    await database.close()
    await backup.load(stack.config, tmp_path / "saved")

    await stack.run()
    (doubt,) = await stack.pending()
    assert (doubt["task"], doubt["action_type"], tools.ran) == (id, "unknown_outcome", [])
