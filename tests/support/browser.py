"""A real browser on the pages. Any script error, or breach of the page's policy, fails the test."""

import asyncio
from contextlib import suppress

import pytest

from .node import node_modules

PHONE = {"width": 375, "height": 720}
_AXE = "axe-core@4.14.1"
_PATIENCE_MS = 60_000


def expect(what):
    from playwright.async_api import expect  # Only the tests that need it wait for this import.

    expect.set_options(timeout=_PATIENCE_MS)
    return expect(what)


@pytest.fixture
async def browser():
    """One profile, whose tabs share their cookies and their connections."""
    from benchmarks.chromium import chromium

    def heard(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            errors.append(message.text)

    errors = []
    async with chromium() as program:
        context = await program.new_context(reduced_motion="reduce")
        context.set_default_timeout(_PATIENCE_MS)
        context.on("console", heard)
        context.on("weberror", lambda error: errors.append(str(error.error)))
        yield context
    assert errors == []


async def signed_in(browser, http, origin=None, headers=None):
    """A tab at the chat, by way of a one-time link."""
    link = (await http.post("/v1/sign-in-links", headers=headers)).json()["path"]
    page = await browser.new_page()
    await page.goto(f"{origin or http.base_url}{link}")
    return page


async def go(page, link):
    """Unlike a person, Playwright can use a page that is not shown yet, and has no script."""
    await page.get_by_role("link", name=link).first.click()
    await page.wait_for_load_state()


async def say(page, text):
    await page.get_by_label("Message").fill(text)
    await page.wait_for_load_state()
    await page.keyboard.press("Enter")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


async def assert_sound(page, axe):
    """As it is on a phone in the dark, and on a desk in the light."""
    for size, colours in ((PHONE, "dark"), (page.viewport_size, "light")):
        await page.set_viewport_size(size)
        await page.emulate_media(color_scheme=colours)
        assert await axe(page) == [], (page.url, colours)


@pytest.fixture(params=["desk", "phone"])
async def tab(request, stack, browser):
    """Opens a signed-in tab, once at each width. It takes a key's headers."""

    async def tab(headers=None):
        page = await signed_in(browser, stack.http, headers=headers)
        await page.set_viewport_size(PHONE if request.param == "phone" else page.viewport_size)
        return page

    return tab


@pytest.fixture(scope="session")
def axe():
    """Gives the serious faults that axe-core finds in a page, and any sideways scrolling."""
    script = node_modules(_AXE) / "axe-core" / "axe.min.js"

    async def faults(page):
        if not await page.evaluate("'axe' in window"):
            await page.evaluate(script.read_text())
        found = await page.evaluate("axe.run({preload: false, resultTypes: ['violations']})")
        serious = (v for v in found["violations"] if v["impact"] in ("serious", "critical"))
        faults = [f"{v['id']}: {node['html'][:200]}" for v in serious for node in v["nodes"]]
        wide = await page.evaluate("document.documentElement.scrollWidth > innerWidth")
        return faults + ["The page scrolls sideways."] * wide

    return faults


class Wire:
    """Stands between a browser and a gateway, and can be cut."""

    def __init__(self, http):
        self.leads_to = http
        self.connected = True
        self.drops_replies_to = None
        """A request that begins with these bytes arrives, and its reply is lost."""
        self._ends = set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._carry, "127.0.0.1", 0)
        self.origin = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self.cut()
        self._server.close()

    def cut(self):
        self.connected = False
        for end in self._ends:
            end.transport.abort()

    async def _carry(self, from_browser, to_browser):
        if not self.connected:
            return to_browser.transport.abort()
        port, doomed = self.leads_to.base_url.port, False
        from_gateway, to_gateway = await asyncio.open_connection("127.0.0.1", port)
        self._ends |= {to_browser, to_gateway}

        async def pipe(source, sink):
            nonlocal doomed
            with suppress(ConnectionError):
                while (data := await source.read(65536)) and not (doomed and sink is to_browser):
                    doomed |= bool(self.drops_replies_to and data.startswith(self.drops_replies_to))
                    sink.write(data)
            to_browser.close()
            to_gateway.close()

        await asyncio.gather(pipe(from_browser, to_gateway), pipe(from_gateway, to_browser))
        return None
