"""What was approved is what runs, although the config changes, or a worker has a secret."""

import pytest
from starlette.responses import Response

from shunter.testing import call
from tests.support.access import ok
from tests.support.loopback import Loopback
from tests.support.scripts import doing
from tests.support.servers import new_folder

SECRET = "only-the-executor-knows-this"


@pytest.fixture
async def api(stack, tmp_path):
    async def handle(request):
        server.hits.append(f"{request.method} {request.url.path}")
        return Response("Done.")

    def point(path, **more):
        parameters = {"properties": {"number": {"type": "string"}}}
        tool = {"description": "A customer.", "method": "POST", "parameters": parameters}
        tool["url"] = f"{server.url}/{path}/{{number}}"
        stack.configure(http_tools={"customer": tool | more})

    server = Loopback(new_folder(tmp_path / "ports"), handle)
    server.hits, server.point = [], point
    yield await server.start()
    await server.stop()


async def restart_executor(stack):
    await stack.stop("executor")
    await stack.start("executor")


def change(number):
    return call("http__customer", number=number)


async def test_a_tool_whose_target_has_changed_is_asked_about_again(stack, api):
    api.point("staging")
    await stack.run(doing(change("7"), change("9")))
    id = await stack.submit()
    (shown,) = await stack.pending()
    assert f"POST {api.url}/staging/" in shown["impact"]
    api.point("production", method="DELETE")
    await restart_executor(stack)

    await ok(stack.answer(shown, "edit", arguments={"number": "8"}, for_task=True))

    (again,) = await stack.pending()
    assert "has changed since" in again["impact"]
    assert f"DELETE {api.url}/production/" in again["impact"]
    assert (again["details"]["arguments"], api.hits) == ({"number": "8"}, [])
    await ok(stack.answer(again))
    await ok(stack.answer(*await stack.pending()))  # The grant was for the old tool.
    assert (await stack.finished(id)).closing.not_done == ()
    assert api.hits == ["DELETE /production/8", "DELETE /production/9"]


async def test_an_edit_that_would_not_run_as_written_is_refused(stack, api, monkeypatch):
    api.point("staging")
    await stack.run(doing(change("7")))
    api.point("staging", headers={"Authorization": "${CRM_TOKEN}"})
    monkeypatch.setenv("CRM_TOKEN", SECRET)
    await restart_executor(stack)
    id = await stack.submit()
    (shown,) = await stack.pending()

    for number, words in ((SECRET, "hold a secret"), ("..", "can't be '..'")):
        refusal = await stack.answer(shown, "edit", arguments={"number": number})
        assert (refusal.status_code, words in refusal.json()["detail"]) == (422, True)

    monkeypatch.setenv("CRM_TOKEN", "a-token-that-has-replaced-it")  # That is no other target.
    await restart_executor(stack)
    await ok(stack.answer(shown))
    assert SECRET not in repr(await stack.finished(id))
    assert api.hits == ["POST /staging/7"]
