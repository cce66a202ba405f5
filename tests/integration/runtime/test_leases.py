import asyncio

from shunter.runtime.leases import Lease
from shunter.runtime.stopping import stop
from tests.support.waiting import until


async def test_one_replica_holds_a_lease_and_stops_when_it_cannot_renew(open_log, config):
    working, overlaps = [], []

    async def replica(log):
        async def job():
            overlaps.append(len(working))
            working.append(log)
            try:
                await asyncio.Event().wait()
            finally:
                working.remove(log)

        await Lease(log.js, "job", seconds=2).run(job)

    replicas = [asyncio.create_task(replica(await open_log(config))) for _ in range(3)]
    (first,) = await until(lambda: list(working))
    await first.nc.close()
    await until(lambda: working and working != [first])
    await stop(*replicas)
    assert set(overlaps) == {0}
