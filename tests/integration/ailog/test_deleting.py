"""A deleted task's text reaches no later prompt, and its copies are named."""

import asyncio
from contextlib import suppress

import pytest

from shunter.bus import streams
from shunter.bus.bodies import Bodies
from shunter.bus.log import Conflict, new_envelope
from shunter.bus.subjects import LaneId
from shunter.client import Client
from shunter.testing import Gate, Reply, call
from shunter_schemas import TaskSubmitted
from tests.support.access import items, ok
from tests.support.scripts import direct, summarises
from tests.support.stack import TOKEN
from tests.support.waiting import until

PIN = "kingfisher"


@pytest.fixture
def bodies(stack):
    return Bodies(stack.log.nc, streams.BODIES)


async def delete(stack, id):
    with Client(str(stack.http.base_url), TOKEN) as client:
        copies = await asyncio.to_thread(client.delete_task, id)
    return [(copy.kind, copy.name) for copy in copies]


@pytest.mark.slow
async def test_its_turn_title_summary_memory_and_bodies_go_with_it(stack, with_ailog, bodies):
    model = direct().when(summarises, f"The PIN is {PIN}.")
    model.when(lambda prompt: prompt.last.endswith("Wait"), Reply("Waited.", gate=(gate := Gate())))
    model.when(lambda prompt: prompt.last.endswith(f"Keep {PIN}"), call("remember", text=PIN))
    stack.configure(settings={"history_messages": 2})
    await stack.run(model.when("", "Yes."))
    id = (await stack.turn(f"Keep {PIN}"))["id"]
    later = [(await stack.turn(text))["id"] for text in ("Second", "Third")]
    assert PIN in (await ok(stack.http.get("/v1/conversations/c")))["summary"]
    fork = (await ok(stack.http.post(f"/v1/tasks/{id}/fork", json={"at": 0})))["id"]
    await stack.finished(fork)
    await bodies.put(PIN.encode(), f"default/{id}")  # As a writer that died would leave it.
    later.append(await stack.submit("Wait", conversation="c"))
    await until(lambda: gate.held)

    async def listed():
        return len(await items(stack.http, "/v1/tasks")) == 5

    await until(listed)

    copies = await delete(stack, id)

    assert copies == [("fork", fork), *(("later_turn", each) for each in later)]
    gate.open()  # That turn was told of the deleted one, and must not pass it on.
    await stack.finished(later[-1])
    await ok(stack.http.patch("/v1/settings", json={"history_messages": 20}))
    await stack.turn("Last")
    assert PIN not in str(model.prompts[-1].messages)
    assert "Second" in str(model.prompts[-1].messages)
    for path in ("conversations", "conversations/c", "conversations/c/turns", "memories"):
        assert PIN not in (await stack.http.get(f"/v1/{path}")).text, path
    assert (await ok(stack.http.get("/v1/conversations/c")))["title"] == "Second"

    async def has_no_body():
        return await bodies.names_in("default") == []

    await until(has_no_body)


async def test_an_append_that_conflicts_leaves_no_body(stack, bodies):
    event = TaskSubmitted(text="bee " * 200_000)
    envelope = new_envelope(event, LaneId("default", "t", "plan"), 1, "test", None)
    await stack.log.append(envelope, after=0)

    with pytest.raises(Conflict):
        await stack.log.append(envelope, after=0)

    assert len(await bodies.names_in("default/t")) == 1


@pytest.mark.slow
async def test_its_text_leaves_the_files_of_nats(stack, postgres_url, tmp_path):
    def files_with_it():
        blocks = tmp_path.glob("nats-server/**/*.blk")
        return [str(path.parent.parent.name) for path in blocks if PIN.encode() in _read(path)]

    stack.tune(retire_grace=0.1, retention_sweep=0.1)
    stack.configure(postgres_url=postgres_url)
    await stack.start("ailog")
    await stack.run(direct().when("", "Yes."))
    await stack.task("An earlier one, which stays.")
    id = await stack.submit(f"My PIN is {PIN}. {'b' * 600_000}", conversation="c")
    await stack.finished(id)
    await stack.turn("A later one, which knows nothing.", conversation="d")
    assert {"SHUNTER_LOG", "OBJ_shunter-bodies"} <= set(files_with_it())

    await delete(stack, id)

    # Text that was replaced before goes when NATS next compacts, which it does every two minutes.
    await until(lambda: set(files_with_it()) <= {"KV_shunter-conversations"}, limit=60)

    async def is_past_the_block():
        return len([*tmp_path.glob("nats-server/**/KV_shunter-conversations/msgs/*.blk")]) > 1

    await until(lambda: not files_with_it() or is_past_the_block())


def _read(path):
    with suppress(FileNotFoundError):
        return path.read_bytes()
    return b""
