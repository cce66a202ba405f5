import asyncio

import pytest

from shunter.base.cancellation import stop
from shunter.bus import streams
from shunter.bus.leases import ExpiringKeys, Lease
from shunter.hosting.replicas import Presence
from tests.support.waiting import losing_a_cancel, until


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


@pytest.mark.parametrize("taken", [False, True])
async def test_a_patient_job_outlasts_a_silence_unless_another_takes_over(open_log, config, taken):
    async def publish(*arguments, **options):
        await answering.wait()
        return await usual(*arguments, **options)

    async def job():
        jobs.append(asyncio.current_task())
        await asyncio.Event().wait()

    js, answering, jobs = (await open_log(config)).js, asyncio.Event(), []
    keys, usual, js.publish = ExpiringKeys((await open_log(config)).js), js.publish, publish
    answering.set()
    replica = asyncio.create_task((lease := Lease(js, "job", seconds=1, patient=True)).run(job))
    await until(lambda: jobs)
    answering.clear()
    await until(lambda: not lease.held)
    if taken:
        await keys.put("job", b"another replica", 600)
    answering.set()
    await until(lambda: lease.held or jobs[0].done())
    assert (len(jobs), jobs[0].done(), lease.held) == (1, taken, not taken)
    await stop(replica)


async def test_a_replica_that_is_stopped_as_it_takes_the_lease_ends(open_log, config):
    js = (await open_log(config)).js
    js.publish = losing_a_cancel(js.publish)
    lease = Lease(js, "job", seconds=2)
    replica = asyncio.create_task(lease.run(asyncio.Event().wait))
    await until(lambda: replica.done())
    assert not lease.held


async def test_a_key_that_the_server_has_failed_to_expire_is_removed(log):
    keys = ExpiringKeys(log.js)
    await keys.put("long", b"held", 600)
    await log.js.publish(f"$KV.{streams.LEASES}.stuck", b"held")
    presence = asyncio.create_task(Presence(log, 1).keep_up())

    async def is_gone():
        return not await keys.has("stuck")

    await until(is_gone)
    await stop(presence)
    assert await keys.has("long")
