"""What is typed in the chat answers only the request that its writer saw."""

import asyncio

import pytest

from shunter.testing import Gate, Reply, call, error
from shunter_schemas import ApprovalDecided, TaskSubmitted
from tests.support.access import items, ok
from tests.support.browser import PHONE, button, expect, go, say, signed_in
from tests.support.fake_tools import office
from tests.support.scripts import NEEDS_APPROVAL, direct, errands

pytestmark = pytest.mark.slow

HIVE, COLOUR = (call("ask_user", question=f"Which {what}?") for what in ("hive", "colour"))


async def answers(stack):
    return [each.answer for each in (await stack.history()).of(ApprovalDecided)]


async def test_text_that_was_begun_before_a_question_is_not_sent_as_its_answer(stack, browser):
    asking = Reply(tool_calls=HIVE.tool_calls, gate=(gate := Gate()))
    await stack.run(direct().when("", asking, "Done."))
    page = await signed_in(browser, stack.http)
    await say(page, "Paint")
    await expect(button(page, "Tell the running task")).to_be_visible()
    await page.get_by_label("Message").fill("And order paint")
    gate.open()
    await expect(page.locator("#send")).to_have_text("Answer")

    await page.get_by_label("Message").press("Enter")

    await expect(page.locator("#compose-problem")).to_contain_text("A question came while you")
    assert await answers(stack) == []
    await say(page, "The north one")
    await expect(page.locator(".answer")).to_have_text("Done.")
    assert await answers(stack) == ["The north one"]


async def test_text_that_is_typed_before_the_script_has_come_answers_the_question(stack, browser):
    async def hold_back(route):
        await typed.wait()
        await route.continue_()

    typed = asyncio.Event()
    await stack.run(direct().when("", HIVE, "Done."))
    page = await signed_in(browser, stack.http)
    await say(page, "Paint")
    await expect(page.locator("#send")).to_have_text("Answer")
    await page.route("**/main.js*", hold_back)
    await page.reload(wait_until="commit")
    await page.get_by_label("Message").fill("The north one")
    typed.set()
    await page.wait_for_load_state()

    await page.get_by_label("Message").press("Enter")

    await expect(page.locator(".answer")).to_have_text("Done.")
    assert await answers(stack) == ["The north one"]


async def test_an_answer_whose_reply_was_lost_does_not_answer_the_next_question(stack, browser):
    async def lose_the_reply(route):
        if route.request.method != "POST":
            return await route.continue_()
        await route.fetch()
        return await route.abort()

    await stack.run(direct().when("", HIVE, COLOUR, "Done."))
    page = await signed_in(browser, stack.http)
    await say(page, "Paint")
    await expect(page.locator("#send")).to_have_text("Answer")
    await page.route("**/chat/*", lose_the_reply)
    await say(page, "The north one")
    await expect(page.locator("#compose-problem")).to_contain_text("There was no answer")
    await page.unroute("**/chat/*")
    await expect(page.locator(".ask")).to_contain_text(["Request 2"])

    await page.get_by_label("Message").press("Enter")

    await expect(page.get_by_label("Message")).to_have_value("")
    assert await answers(stack) == ["The north one"]
    await say(page, "Red")
    await expect(page.locator(".answer")).to_have_text("Done.")
    assert await answers(stack) == ["The north one", "Red"]


async def test_a_typed_reason_keeps_approve_from_running_and_reject_is_in_reach(stack, browser):
    await stack.run(errands())
    page = await signed_in(browser, stack.http)
    await page.set_viewport_size(PHONE)
    await say(page, NEEDS_APPROVAL)
    await page.get_by_text("Reject…").click()
    await page.get_by_label("Reason").fill("Not this year.")

    await button(page, "Approve").click()

    await expect(page.locator(".ask")).to_contain_text("Press Reject, or clear this")
    reject, box = [await e.bounding_box() for e in (button(page, "Reject"), page.locator("#text"))]
    assert reject["y"] + reject["height"] < box["y"]
    assert await items(stack.http, "/v1/schedules") == []


async def test_a_failed_task_shows_its_mail_and_another_try_asks_though_mail_is_waived(
    stack, browser, monkeypatch
):
    monkeypatch.setattr("shunter.executor.worker.Sources", lambda *_: tools)
    tools, model = office(), direct()
    model.when(lambda prompt: prompt.messages[-1]["role"] == "tool", error(400, "No."))
    stack.configure(settings={"require_approval": []})
    await stack.run(model.when("", lambda _: call("mail__send", to=f"ann{len(tools.ran)}")))
    page = await signed_in(browser, stack.http)
    await say(page, "Write to Ann")
    await expect(page.locator(".not-done").last).to_contain_text("Another try may repeat them")
    await expect(page.locator(".not-done code").first).to_contain_text("mail__send")
    sent = len(tools.ran)

    await button(page, "Try again").click()

    await expect(page.locator(".ask")).to_contain_text("An earlier try of this task has already")
    assert len(tools.ran) == sent


async def test_a_file_that_is_too_large_is_named_and_never_sent(stack, browser):
    await stack.run(errands())
    page = await signed_in(browser, stack.http)
    film = {"name": "film.mov", "mimeType": "video/mp4", "buffer": bytes(7_000_000)}
    await page.get_by_label("Attach", exact=True).set_input_files(film)
    await say(page, "Watch this")

    told = "film.mov has 7 MB, and a message's files may have 6 MB in all"
    await expect(page.locator("#compose-problem")).to_contain_text(told)
    await button(page, "Remove film.mov").click()
    await page.get_by_label("Attach", exact=True).set_input_files(
        film | {"buffer": b"A film.\n" * 750_000}
    )
    await say(page, "Watch this")
    await stack.seen(TaskSubmitted)
    assert [len(f.content) for f in (await stack.history()).one(TaskSubmitted).files] == [6_000_000]


async def test_an_emptied_budget_is_refused_and_not_reset(stack, browser):
    await stack.run(errands())
    await ok(stack.http.patch("/v1/settings?client=default", json={"monthly_budget_usd": 2}))
    page = await signed_in(browser, stack.http)
    await go(page, "Settings")
    await page.get_by_label("Monthly budget, $", exact=True).clear()
    await page.keyboard.press("Enter")

    await expect(page.locator("#budget")).to_contain_text("Give a number, or use Reset")
    settings = await items(stack.http, "/v1/settings?client=default")
    assert [each["value"] for each in settings if each["key"] == "monthly_budget_usd"] == [2]
