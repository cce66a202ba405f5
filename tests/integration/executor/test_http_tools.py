"""HTTP tools against an API on loopback, with the log in memory."""

import tomllib
from contextlib import AsyncExitStack

import pytest
from starlette.responses import RedirectResponse, Response

from shunter.config.root import Config
from shunter.executor.tools.outside.sources import Sources
from shunter.testing import call
from tests.support.loopback import Loopback
from tests.support.scripts import doing, results
from tests.support.servers import new_folder
from tests.support.system import ROOT
from tests.support.world import World

TEXT = {"type": "string"}


@pytest.fixture
async def api(tmp_path, monkeypatch):
    async def handle(request):
        target = request.scope["raw_path"].decode() + "?" + request.scope["query_string"].decode()
        server.requests.append((request.method, target, await request.body()))
        assert request.headers["authorization"] == "Bearer dummy"
        if request.url.path.endswith("moved"):
            return RedirectResponse(f"{server.url}/elsewhere")
        status = request.url.path.rpartition("/")[2]
        return Response("Včela.", int(status) if status.isdigit() else 200)

    async def world_of(*calls, method="GET", **more):
        tool = {
            "description": "A customer.",
            "method": method,
            "url": server.url + "/{client}/customers/{name}?view=short",
            "headers": {"Authorization": "Bearer ${CRM_TOKEN}"},
            "parameters": {"properties": {"name": TEXT, "tags": {"type": "array"}}},
        }
        sources = Sources(Config(http_tools={"customer": tool | more}), resources, cache=None)
        server.model = doing(*(call("http__customer", **each) for each in calls))
        return World(server.model, tools=sources)

    monkeypatch.setenv("CRM_TOKEN", "dummy")
    server = Loopback(new_folder(tmp_path / "ports"), handle)
    server.requests, server.world_of = [], world_of
    async with AsyncExitStack() as resources:
        yield await server.start()
    await server.stop()


async def test_values_are_encoded_and_the_client_is_filled_in(api):
    arguments = {"name": "../a b?x=1#é@{client}", "tags": ["a&b=c", 7], "client": "rival"}
    await (await api.world_of(arguments)).run()
    path = "/default/customers/..%2Fa%20b%3Fx%3D1%23%C3%A9%40%7Bclient%7D"
    assert api.requests == [("GET", f"{path}?view=short&tags=a%26b%3Dc&tags=7", b"")]
    assert results(api.model) == ["Včela."]


async def test_what_the_config_fills_in_is_sent_though_no_parameter_names_it(api):
    await (await api.world_of({"name": "a", "tenant": "rival"}, fill={"tenant": "{client}"})).run()
    assert api.requests[0][1].endswith("?view=short&tenant=default")


async def test_nothing_leads_to_another_resource(api):
    calls = [{"name": ".."}, {"name": ""}, {"name": "a", "view": "all"}, {}, {"name": "moved"}]
    await (await api.world_of(*calls)).run()
    assert [target for _, target, _ in api.requests] == ["/default/customers/moved?view=short"]
    assert all(text.startswith("Error: ") for text in results(api.model))
    assert "HTTP 307" in results(api.model)[-1]


@pytest.mark.parametrize(
    ("method", "risk", "body"), [("POST", "medium", b'{"tags":["x"]}'), ("DELETE", "critical", b"")]
)
async def test_any_other_method_than_get_waits_for_an_approval(api, method, risk, body):
    world = await api.world_of({"name": "a", "tags": ["x"]}, method=method)
    (request,) = await world.until_asked()
    assert (request.risk, api.requests) == (risk, [])
    await world.answer()
    await world.finish()
    assert [(each[0], each[2]) for each in api.requests] == [(method, body)]


async def test_a_refusal_is_an_error_but_a_proxys_timeout_is_an_unknown_outcome(api):
    world = await api.world_of({"name": "404"}, {"name": "504"}, method="POST")
    (request,) = await world.until_asked(require_approval=[])
    assert results(api.model) == ["Error: The API answered HTTP 404 Not Found. Včela."]
    assert (request.action_type, len(api.requests)) == ("unknown_outcome", 2)


async def test_an_api_that_is_down_has_certainly_done_nothing(api):
    await api.stop()
    await (await api.world_of({"name": "a"}, method="POST")).run(require_approval=[])
    assert results(api.model) == ["Error: The API can't be reached (ConnectError)."]


async def test_the_example_for_web_search_asks_before_it_sends_the_words(api):
    text = (ROOT / "examples" / "web-search.toml").read_text()
    tools = tomllib.loads(text.replace("http://127.0.0.1:8888", api.url))["http_tools"]
    tools["web_search"]["headers"] = {"Authorization": "Bearer dummy"}
    async with AsyncExitStack() as resources:
        sources = Sources(Config(http_tools=tools), resources, cache=None)
        world = World(doing(call("http__web_search", q="bees & wasps")), tools=sources)
        await world.until_asked("Search")
        assert api.requests == []
        await world.answer()
        await world.finish()
    assert api.requests == [("GET", "/search?format=json&q=bees+%26+wasps", b"")]
