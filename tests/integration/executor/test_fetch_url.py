"""`fetch_url`, against a site of the test's own on loopback."""

import pytest
from starlette.responses import HTMLResponse, RedirectResponse

from shunter.base.addresses import is_public
from shunter.testing import call
from shunter_schemas import ApprovalRequested
from tests.support.loopback import Loopback
from tests.support.scripts import doing, results
from tests.support.servers import new_folder

PAGE = "<style>p {}</style><h1>Café</h1><script>x()</script><p>See <a href='/b'>bees</a>.</p>"


@pytest.fixture
async def site(tmp_path):
    async def handle(request):
        site.asked.append(request.url.path)
        if to := request.query_params.get("to"):
            return RedirectResponse(to)
        return HTMLResponse(PAGE.encode("cp1252"), media_type="text/html; charset=windows-1252")

    site = await Loopback(new_folder(tmp_path), handle).start()
    site.asked, site.by_name = [], site.url.replace("127.0.0.1", "localhost")
    yield site
    await site.stop()


def fetching(*urls):
    return doing(*(call("fetch_url", url=url) for url in urls))


async def test_each_new_host_is_asked_for_once_and_a_page_comes_as_text(stack, site):
    stack.configure(private_hosts=["127.0.0.1", "localhost"])
    model = fetching(f"{site.url}/a?to=/b", f"{site.url}/c?to={site.by_name}/d", site.by_name)
    id = await (await stack.run(model)).submit()
    (first,) = await stack.pending()
    assert site.asked == []
    await stack.answer(first)
    await stack.seen(ApprovalRequested, id, count=2)
    await stack.answer(*await stack.pending(), "reject")
    await stack.finished(id)

    page, moved, rejected = results(model)
    assert page == "# Café\n\nSee [bees](/b)."
    assert ("moved to another host" in moved, "rejected" in rejected) == (True, True)
    assert site.asked == ["/a", "/b", "/c"]


async def test_a_private_address_is_not_reached_even_with_approval(stack, site):
    stack.configure(settings={"require_approval": []})
    await (await stack.run(model := fetching(site.url, site.by_name))).task()
    assert ["has a private address" in each for each in results(model)] == [True, True]
    assert site.asked == []


def test_an_address_is_judged_by_what_it_stands_for():
    private = ["10.0.0.1", "100.64.0.1", "169.254.0.1", "fd00::1", "::ffff:10.0.0.1", "224.0.0.1"]
    assert not any(map(is_public, [*private, "64:ff9b::a00:1", "2002:a00:1::"]))
    assert all(map(is_public, ["93.184.216.34", "64:ff9b::5db8:d822"]))
