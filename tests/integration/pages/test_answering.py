"""In the pages, an answer is the one that the person meant."""

import re

import pytest

from shunter.testing import call
from shunter_schemas import ApprovalDecided, ToolRequested
from tests.support.access import items
from tests.support.browser import PHONE, expect, go, signed_in
from tests.support.scripts import doing

pytestmark = pytest.mark.slow

SCHEDULE = {"text": "Count the bees", "cron": "0 9 1 1 *"}


@pytest.fixture
async def inbox(stack, browser):
    second = call("schedule_task", text="Count the wasps", cron="0 9 1 1 *")
    await stack.run(doing(call("schedule_task", **SCHEDULE), second))
    page = await signed_in(browser, stack.http)
    await go(page, "Approvals")
    return page


async def test_the_blue_button_runs_the_edit_and_allows_the_tool_for_the_task(stack, inbox):
    await inbox.set_viewport_size(PHONE)
    id = await stack.submit()
    blue = inbox.locator(".ask button.primary")
    await inbox.get_by_text("Edit…").click()
    await inbox.get_by_label("Or tell the agent").fill("Make it May.")
    await blue.click()
    await expect(inbox.locator(".ask")).to_contain_text("Send this back, or clear it")
    await inbox.get_by_label("Or tell the agent").clear()
    await inbox.get_by_role("textbox", name="text", exact=True).fill("Count the drones")
    await inbox.get_by_label("Allow this tool").check()
    await inbox.reload()
    await expect(blue).to_have_accessible_name("Approve your edit")

    await blue.click()

    history = await stack.finished(id)
    assert [each.arguments["text"][10:] for each in history.of(ToolRequested)] == [
        "drones",
        "wasps",
    ]
    assert (history.one(ApprovalDecided).decision, history.one(ApprovalDecided).for_task) == (
        "edit",
        True,
    )


async def test_the_next_request_does_not_slide_under_the_pointer(stack, inbox):
    for count, id in enumerate(("one", "two"), start=1):
        await stack.submit(task_id=id)
        first, *_ = await stack.pending(count)
    buttons = inbox.locator(".ask button.primary")
    await expect(buttons).to_have_count(2)
    await buttons.first.hover()
    upper, lower = [await each.bounding_box() for each in await buttons.all()]

    await stack.answer(first, "reject")
    await expect(inbox.locator(".vacated")).to_be_visible()
    await expect(buttons.first).to_be_enabled()
    await inbox.mouse.click(upper["x"] + 5, upper["y"] + 5)

    assert await buttons.first.bounding_box() == pytest.approx(lower, abs=2)
    assert await items(stack.http, "/v1/approvals?state=approved") == []


async def test_signing_out_drops_the_drafts_of_every_tab(stack, browser, inbox):
    other = await browser.new_page()
    for page in (inbox, other):
        await page.goto(inbox.url.replace("approvals", "chat"))
        await page.get_by_label("Message").fill("My diagnosis")

    await inbox.get_by_role("button", name="Sign out").click()

    for page in (inbox, other):
        await expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
        assert "diagnosis" not in await page.evaluate("JSON.stringify(sessionStorage)")


async def test_settings_open_and_save_for_the_client_that_is_shown(stack, inbox):
    await go(inbox, re.compile("^Settings"))
    await inbox.get_by_label("Goals in a plan", exact=True).fill("2")
    await inbox.keyboard.press("Enter")
    await expect(inbox.locator("#limits").get_by_text("Set here")).to_be_visible()

    for query, source in (("", "default"), ("?client=default", "client")):
        settings = await items(stack.http, f"/v1/settings{query}")
        assert [each["source"] for each in settings if each["key"] == "max_goals"] == [source]
