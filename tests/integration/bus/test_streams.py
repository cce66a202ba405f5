"""Streams that an earlier release made."""

from dataclasses import replace

from shunter.bus import streams, subjects


async def test_a_log_that_exists_begins_to_repeat_what_it_stores(log, config):
    current = (await log.js.stream_info(subjects.LOG)).config
    await log.js.delete_stream(subjects.LOG)
    await log.js.add_stream(replace(current, republish=None))
    await streams.set_up(log.nc, config)

    heard = await log.nc.subscribe(subjects.stored("acme"))
    await log.js.publish("shunter.log.acme.t.plan.test.sent.all", b"stored")
    assert (await heard.next_msg(timeout=30)).data == b"stored"


async def test_headers_are_read_as_they_were_sent(log):
    sent = {"traceparent": "00-a:b", "X-Empty": "", "X-Name": "Včely 🐝"}
    heard = await log.nc.subscribe("somewhere")
    await log.nc.publish("somewhere", b"", headers=sent)
    assert (await heard.next_msg(timeout=30)).headers == sent
