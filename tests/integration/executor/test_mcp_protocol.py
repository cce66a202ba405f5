"""What MCP servers send besides text, and what they ask for: input and a sign-in."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from shunter.local.servers import listens
from shunter.local.tool_listing import sign_in
from shunter.testing import call
from shunter_schemas import ApprovalRequested, ToolCompleted
from shunter_schemas.limits import MAX_TOOL_RESULT_BYTES
from tests.support.scripts import doing, results
from tests.support.servers import new_folder
from tests.support.waiting import until

SUPPORT = Path(__file__).parents[2] / "support"
ROUGH = {"command": sys.executable, "args": ["-P", str(SUPPORT / "rough_server.py")]}


async def reply_to(stack, id, *answers):
    """Gives the questions."""
    for count, answer in enumerate(answers, 1):
        await stack.seen(ApprovalRequested, id, count)
        fields = {"answer": answer} if answer else {"decision": "reject"}
        assert (await stack.answer(*await stack.pending(), **fields)).is_success
    return [
        request.model_dump_json() for request in (await stack.finished(id)).of(ApprovalRequested)
    ]


async def test_data_and_images_reach_the_model_and_a_flaw_costs_only_itself(stack):
    stack.configure(mcp={"rough": ROUGH})
    model = doing(*(call(f"rough__{name}") for name in ("weather", "tweet", "dump", "photo")))
    history = await (await stack.run(model)).task()

    assert results(model)[:2] == ['See data.\n{"c": 21}', "Bees \ufffd"]
    dump = history.of(ToolCompleted)[2].result
    assert len(dump) <= MAX_TOOL_RESULT_BYTES
    assert dump.endswith("x\n[The result is cut off here, at the limit of 16 MB.]")
    assert "data:image/png;base64,aGl2ZQ==" in json.dumps(model.prompts[-1].messages)
    assert not {"rough__shapeless", "rough__stringy"} & set(model.prompts[-1].tools)


@pytest.mark.slow
async def test_a_server_asks_the_user_for_each_field_until_the_answer_fits(stack, office):
    stack.configure(mcp={"office": office.config})
    id = await (await stack.run(model := doing(call("office__fare")))).submit()
    first, again, _ = await reply_to(stack, id, "many", "2", "yes")
    assert ("Which seats?" in first, "integer" in again) == (True, True)
    assert results(model) == ["2 seats, window: True"]


@pytest.mark.parametrize(
    ("answer", "told"),
    [("Red", {"action": "accept", "content": {"colour": "red"}}), (None, {"action": "decline"})],
)
async def test_an_older_server_asks_in_the_middle_of_its_call(stack, answer, told):
    stack.configure(mcp={"rough": ROUGH})
    id = await (await stack.run(model := doing(call("rough__colour")))).submit()
    assert "red / blue" in (await reply_to(stack, id, answer))[0]
    assert json.loads(results(model)[0]) == told


async def test_a_mute_server_stalls_nobody_who_does_not_need_it(stack):
    mute = {"command": "sleep", "args": ["600"], "timeout": 600}
    stack.configure(mcp={"mute": mute, "rough": ROUGH})
    stack.tune(mcp_start_wait=0.5)
    await (await stack.run(model := doing(call("rough__tweet")))).task("Ask rough")
    assert results(model) == ["Bees \ufffd"]
    assert '"mute" has not answered yet' in model.prompts[-1].text


@pytest.mark.slow
async def test_after_one_sign_in_a_server_with_oauth_is_used_and_its_token_renewed(stack, tmp_path):
    port, pages = new_folder(tmp_path / "ports").port("guarded"), []
    stack.configure(mcp={"guarded": {"url": f"http://127.0.0.1:{port}/mcp", "oauth": {}}})
    with subprocess.Popen(
        [sys.executable, "-P", SUPPORT / "guarded_server.py", str(port)]
    ) as server:
        try:
            await until(lambda: listens(port))
            await (await stack.run(model := doing(call("guarded__look")))).task("Ask guarded")
            assert "Run `shunter tool login guarded`" in model.prompts[-1].text

            signing_in = asyncio.create_task(sign_in(stack.config, "guarded", None, pages.append))
            await until(lambda: pages or signing_in.done())
            async with httpx.AsyncClient(trust_env=False, follow_redirects=True) as browser:
                await browser.get(pages[0].rpartition(" ")[2])
            await signing_in
            for _ in range(2):
                assert (await stack.task("Ask guarded")).closing.answer == "Seen."
        finally:
            server.kill()
