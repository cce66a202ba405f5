import asyncio

from shunter.base.coalescing import Coalescer


async def test_those_who_ask_during_a_read_share_the_next_one():
    shared, stored, reads, gate = Coalescer(), ["old"], [], asyncio.Event()

    async def read():
        reads.append(value := stored[0])
        await gate.wait()
        return value

    first = asyncio.create_task(shared.get("key", read))
    await asyncio.sleep(0)
    stored[0] = "new"
    later = [asyncio.create_task(shared.get("key", read)) for _ in range(5)]
    await asyncio.sleep(0)
    later.pop(0).cancel()
    gate.set()
    assert await asyncio.gather(first, *later) == ["old", *["new"] * 4]
    assert reads == ["old", "new"]
