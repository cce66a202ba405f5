"""Rows that the first release stored are whole after the migrations."""

import asyncpg
from alembic import command

from shunter.ailog.tables import MIGRATIONS as AILOG
from shunter.llm.money.ledger import this_month
from shunter.llm.money.table import MIGRATIONS as LEDGER
from shunter.stores.database import Database
from tests.support.scripts import simple


async def test_the_first_releases_tasks_and_spending_are_still_there(
    stack, postgres_url, monkeypatch
):
    with monkeypatch.context() as patch:
        upgrade = command.upgrade
        patch.setattr(command, "upgrade", lambda config, _: upgrade(config, "1"))
        for migrations in (AILOG, LEDGER):
            database = Database(postgres_url, migrations)
            assert await database.available()
            await database.close()
    connection = await asyncpg.connect(postgres_url)
    await connection.execute(
        f"""
        INSERT INTO tasks (client, id, seq, state, text, priority, answer)
        VALUES ('default', 'old', 1, 'completed', 'Hi', 'foreground', 'Hello');
        INSERT INTO ledger
        VALUES ('default', 'old', 'call', 1, '{this_month()}', 'm', 'planner', NULL, 7, true, false)
        """
    )
    await connection.close()

    stack.use(simple("Hi."))
    await stack.serve_models(postgres_url=postgres_url)
    await stack.start("ailog")
    (task,) = (await stack.http.get("/v1/tasks")).json()["items"]
    assert (task["state"], task["answer"], task["artifacts"]) == ("completed", "Hello", [])
    costs = (await stack.http.get("/v1/costs")).json()
    assert (costs["spent_usd"], costs["allowed_usd"], costs["remaining_usd"]) == (7, 0, 43)
