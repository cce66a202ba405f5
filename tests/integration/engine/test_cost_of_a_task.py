"""What the reference task costs in messages. A change that adds some must be worth them."""

from collections import Counter

from nats.aio.client import Client

from shunter.bus import subjects
from shunter.bus.records import in_archive
from shunter.testing import REFERENCE_TASK, reference_model
from tests.support.waiting import until

MOST = {"append": 80, "delivery": 44, "ailog's delivery": 29, "log read": 18, "KV read": 3}


def kind_of(subject, payload):
    if subject.startswith("shunter.log."):
        return "delta" if subjects.is_live(subject) else "append"
    if subject.startswith("$JS.ACK.") and payload in (b"", b"+ACK"):
        return "ailog's delivery" if ".ailog." in subject else "delivery"
    if subject.startswith(("$JS.API.DIRECT.GET.", "$JS.API.STREAM.MSG.GET.")):
        return "KV read" if ".KV_" in subject else "log read"
    return "other"


async def test_the_reference_task_keeps_to_its_messages(stack, with_ailog, monkeypatch):
    async def counting(nc, subject, payload=b"", *arguments, **options):
        if nc is not stack.log.nc:
            counts[-1][kind_of(subject, payload)] += 1
        await publish(nc, subject, payload, *arguments, **options)

    async def run_one():
        id = await stack.submit(REFERENCE_TASK, project="app")
        await stack.finished(id)
        await until(lambda: in_archive(stack.log, "default", id))

    # What depends on the time is switched off.
    monkeypatch.setattr("shunter.bus.bucket_cache._KEPT_SECONDS", 3600)
    monkeypatch.setattr("shunter.bus.bucket_cache.REQUEST_TIMEOUT", 0)
    stack.tune(effect_watch=3600)
    await stack.run(reference_model())
    await run_one()
    counts, publish = [], Client.publish
    monkeypatch.setattr(Client, "publish", counting)

    for _ in range(5):
        counts.append(Counter())
        await run_one()

    # The workers' own rounds add a few messages at some times, so the least count stands.
    least = {kind: min(count[kind] for count in counts) for kind in MOST}
    assert least["append"] == MOST["append"]
    assert {kind: count for kind, count in least.items() if count > MOST[kind]} == {}
