"""The pages in Chromium, on real workers."""

import re
from functools import partial

import pytest

from shunter.testing import Gate, Reply, ScriptedModel, call, triage
from shunter_schemas import LlmStarted, TaskSubmitted, ToolRequested
from tests.support.access import items, ok
from tests.support.browser import Wire, assert_sound, button, expect, go, say, signed_in
from tests.support.scripts import doing, simple
from tests.support.showcase import GOALS, TASK, Showcase
from tests.support.waiting import until

pytestmark = pytest.mark.slow

SCHEDULE = call("schedule_task", text="Count the bees", cron="0 9 1 1 *")
HOSTILE = (
    '<script>alert(1)</script><img src="/x" onerror="alert(2)"></textarea></pre>"\'><b>bold</b> '
    "![pixel](https://pixel.invalid/) [click](javascript:alert(3)) {{ 7 * 7 }} \x1b[2J \u202e"
)


async def test_a_task_of_four_goals_is_watched_edited_examined_and_forked(
    stack, tab, axe, ollama, repository, sandbox, script, postgres_url
):
    showcase = Showcase(ollama)
    stack.use(showcase.model)
    cloud = stack.config.models["scripted"].model_dump(exclude_unset=True)
    stack.configure(**showcase.config(repository, script, cloud), postgres_url=postgres_url)
    await stack.run()
    await stack.start("coding", "ailog")
    page = await tab()
    home = page.url.removesuffix("/chat")

    sound = partial(assert_sound, page, axe)

    await expect(page.get_by_text("What shall we do?")).to_be_visible()
    ollama.load_gate = loading = Gate()
    await page.get_by_label("Project").select_option("app")
    await say(page, TASK)
    await expect(page.get_by_text("Waiting for a GPU.")).to_be_visible()
    loading.open()

    await expect(page.get_by_text("Waiting for a person.")).to_be_visible()
    await expect(page.locator(".goal > details > summary b")).to_have_text([g[1] for g in GOALS])
    await expect(page.get_by_text("3 of 4 goals done")).to_be_visible()
    await expect(page.locator("#badge")).to_have_text("1 waiting")
    await page.get_by_text("Fix the calculator").click()
    await expect(page.get_by_text("One character is wrong.")).to_be_hidden()
    await page.get_by_text("Make add() return the sum.").click()
    await expect(page.get_by_text("add() subtracts")).to_be_visible()
    await expect(page.locator(".diff .gi").last).to_have_text("+    return a + b")

    await page.get_by_text("Edit…").click()
    others = page.get_by_label("Other arguments")
    for wrong, why in (("{", "Write it as JSON"), ('{"text": 5}', "is not of type 'string'")):
        await others.fill(wrong)
        await button(page, "Approve with these").click()
        await expect(page.locator(".ask")).to_contain_text(why)
    await sound()
    await others.clear()
    await page.get_by_role("textbox", name="cron", exact=True).fill("0 4 * * *")
    await button(page, "Approve with these").click()
    await expect(page.locator(".answer strong")).to_have_text("subtracted")
    await expect(page.get_by_label("Artifacts")).to_contain_text("changed file calc.py")
    await expect(page.locator(".fetch pre")).to_have_text(
        re.compile(r"git fetch \S+ (shunter/\S+):\1")
    )
    await expect(page.locator("#badge")).to_be_empty()
    assert [each["cron"] for each in await items(stack.http, "/v1/schedules", {})] == ["0 4 * * *"]

    await go(page, "Details")
    legend = ["queueing", "loading a model", "generating", "tools", "coding", "waiting for people"]
    await expect(page.locator("#waterfall .legend li")).to_contain_text(legend)
    await expect(page.locator("a.call").last).to_contain_text("2 attempts")
    await sound()
    task = page.url.rpartition("/")[2]
    async with page.expect_download() as download:
        await page.get_by_role("link", name="Export").click()
    exported = (await (await download.value).path()).read_text().splitlines()
    assert len(exported) == len(await stack.history(task))

    await page.locator("a.call").last.focus()
    await page.keyboard.press("Enter")
    panel = page.get_by_role("dialog")
    await expect(panel.locator("#attempt-2")).to_contain_text("## Outcomes")
    await expect(panel.locator("#attempt-2")).to_contain_text("A nightly run now checks it again.")
    await panel.get_by_text("llm.retrying").click()
    await expect(panel.get_by_text('"http_503"')).to_be_visible()
    await panel.get_by_text("Fork from here…").click()
    await panel.get_by_label("Model for the new calls").first.select_option("cloud")
    await sound()
    await button(panel, "Fork").first.click()
    await expect(page.locator("#facts")).to_contain_text(
        re.compile(f"completed.*Fork of.*{task}", re.S)
    )
    forked = await stack.finished(page.url.rpartition("/")[2])
    assert [(each.action, each.model) for each in forked.of(LlmStarted)] == [("conclude", "cloud")]
    lines = page.locator("#waterfall")
    await expect(lines.locator("a.tool", has_text="schedule_task")).to_contain_text("reused")
    await expect(lines.locator("a.call").last).not_to_contain_text("reused")
    await go(page, "Tasks")
    await expect(page.locator("td.main")).to_contain_text(
        [re.compile("^fork "), re.compile("^The")]
    )

    await page.goto(f"{home}/running")
    await expect(page.locator("#gpu-main .memory text").first).to_be_visible()
    await expect(page.locator("#gpu-main .track .load").first).to_be_attached()
    await expect(page.locator("#gpu-main .track .foreground").first).to_be_attached()
    await expect(page.locator("#jobs")).to_contain_text("0 of 1 slot in use")
    await sound()
    await page.goto(f"{home}/costs")
    await expect(page.locator(".month rect")).to_contain_text(["cloud: $"])
    await sound()
    await page.goto(f"{home}/log")
    await page.get_by_label("Status").select_option("error")
    await button(page, "Filter").click()
    await expect(page.locator("tbody tr")).to_contain_text(["conclude", "The server is busy."])
    await sound()
    await go(page, "conclude")
    await expect(page.locator(".failure")).to_contain_text("The server is busy.")
    await sound()
    for path in ("tasks", "approvals", "settings", "clients", "tasks/none"):
        await page.goto(f"{home}/{path}")
        await sound()
    await button(page, "Sign out").click()
    await expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    await sound()


async def test_a_lost_connection_or_a_reload_loses_nothing_and_doubles_nothing(stack, browser):
    words, gate = [f"w{n} " for n in range(30)], Gate()
    await stack.run(simple(Reply(words, gate=gate, delay=0.03), "Short."))
    other = await stack.gateway()
    async with Wire(stack.http) as wire:
        page = await signed_in(browser, stack.http, wire.origin)
        message = page.get_by_label("Message")
        wire.drops_replies_to = b"POST"
        await say(page, "Count")
        await expect(page.get_by_text("There was no answer.")).to_be_visible()
        wire.drops_replies_to = None
        await page.reload()
        await expect(message).to_have_value("Count")
        await button(page, "Send").click()
        await expect(page.locator(".answer")).to_have_text("w0")
        assert len((await stack.history()).of(TaskSubmitted)) == 1

        await page.reload()
        await expect(page.locator(".answer")).to_have_text("w0")
        await message.press_sequentially("Half a tho")
        await page.keyboard.press("ArrowLeft")
        wire.cut()
        await expect(page.get_by_text("The connection is lost.")).to_be_visible()
        gate.open()
        wire.leads_to, wire.connected = other, True
        await expect(page.locator(".foot")).to_contain_text("completed")
        await expect(page.locator(".answer")).to_have_text("".join(words))
        await expect(page.get_by_text("The connection is lost.")).to_be_hidden()

        await page.keyboard.type("r")
        await expect(message).to_have_value("Half a thro")
        await page.keyboard.press("End")
        await page.keyboard.type("\nAnd then")  # Without waiting for the first to be sent.
        await expect(page.locator(".answer").last).to_have_text("Short.")
        await expect(page.locator(".asked")).to_have_text(["Count", "Half a thro"])
        await expect(message).to_have_value("And then")


async def test_with_eight_tabs_the_keyboard_answers_and_what_is_typed_stays(stack, browser):
    await stack.run(doing(SCHEDULE))
    page = await signed_in(browser, stack.http)
    await go(page, "Approvals")
    await expect(page.get_by_text("Nothing waits for you.")).to_be_visible()
    for _ in range(7):
        await (await browser.new_page()).goto(page.url)
    await page.bring_to_front()
    await stack.submit(task_id="one")

    await page.get_by_text("Reject…").press("Enter")
    await page.keyboard.press("Tab")
    await page.keyboard.type("Not on New")
    await stack.submit(task_id="two")
    await expect(browser.pages[-1]).to_have_title("(2) Approvals · Shunter")
    await expect(page.locator(".ask")).to_have_count(2)
    await page.keyboard.type(" Year's Day")
    await page.keyboard.press("Tab")
    await page.keyboard.press("Enter")
    await expect(page.locator("#decided")).to_contain_text("by admin: Not on New Year's Day")
    assert not (await stack.finished("one")).of(ToolRequested)

    await page.get_by_text("Reject…").click()
    await page.get_by_label("Reason").fill("Too slow")
    await expect(browser.pages[-1].locator(".ask")).to_have_count(1)  # Each tab fetches for itself.
    await button(browser.pages[-1], "Approve").press("Enter")
    await expect(page.get_by_text("This no longer waits for you.")).to_be_visible()
    await expect(page.get_by_label("Reason")).to_have_value("Too slow")
    await expect(page.locator(".ask").get_by_role("button")).to_have_text(["Dismiss"])
    await button(page, "Dismiss").click()
    assert len((await stack.finished("two")).of(ToolRequested)) == 1

    await stack.stop("executor")
    await go(page, "Chat")
    await say(page, "Again")
    await expect(page.locator(".wait")).to_contain_text("Waiting for a worker. The executor")
    await stack.start("executor")
    await expect(page.get_by_text("Waiting for a person.")).to_be_visible()
    await button(page, "Cancel").click()
    await expect(page.locator(".foot")).to_contain_text("cancelled")


async def test_a_setting_is_changed_by_scope_and_a_wrong_one_is_refused_at_its_field(stack, tab):
    http = stack.http = await stack.gateway()
    page = await tab()
    await go(page, "Settings")
    await go(page, "Project app")

    async def overrides():
        found = await ok(http.get("/v1/settings?project=app"))
        return {
            s["key"]: (s["value"], s["source"]) for s in found["items"] if s["source"] != "default"
        }

    goals, language = (
        page.get_by_label("Goals in a plan", exact=True),
        page.get_by_role("textbox", name="Language"),
    )
    await expect(page.get_by_label("Jobs at once")).to_be_disabled()
    await page.get_by_label("git push").uncheck()
    await language.fill("Czech")
    await goals.fill("0")
    await goals.press("Enter")
    await expect(goals).to_have_accessible_description("It must be more than 0.")
    assert await overrides() == {}
    await goals.fill("3")
    await goals.press("Enter")
    await expect(page.locator("#limits").get_by_text("Set here")).to_have_count(2)
    assert await overrides() == {"max_goals": (3, "project"), "language": ("Czech", "project")}

    await expect(page.get_by_label("git push")).not_to_be_checked()
    await button(page, "Save risky actions").click()
    await goals.fill("9")
    await language.fill("Welsh")
    await button(page, "Reset Goals in a plan").click()
    await expect(goals).to_have_value("5")
    await expect(language).to_have_value("Welsh")
    asked, _ = (await overrides())["require_approval"]
    assert ("git_push" in asked, len(asked)) == (False, 7)

    await go(page, "All clients")
    await page.get_by_label("Review complex goals").select_option("No")
    await button(page, "Save orchestrator limits").click()
    await expect(page.get_by_text("Saved.")).to_be_visible()
    assert (await overrides())["review_complex_goals"] == (False, "global")


@pytest.mark.usefixtures("with_ailog")
async def test_hostile_text_stays_text_on_every_page(stack, browser, project):
    (project / "notes.txt").write_text(HOSTILE)
    goal = {"id": "a", "title": HOSTILE, "depends_on": [], "complexity": "simple"}
    thinking = Reply(
        f"<think>{HOSTILE}</think>{HOSTILE}", call("read_file", path="notes.txt").tool_calls
    )
    model = (
        ScriptedModel()
        .when("", triage("complex_task"), schema="triage")
        .when("", {"goals": [goal]}, schema="decompose")
        .when("", {"steps": [HOSTILE]}, schema="plan")
        .when("", thinking, call("schedule_task", text=HOSTILE, cron="0 9 1 1 *"), HOSTILE)
    )
    await stack.run(model)
    page = await signed_in(browser, stack.http)
    home, alerts, fetched = page.url.removesuffix("/chat"), [], []
    page.on("dialog", alerts.append)
    page.on("request", lambda request: fetched.append(request.url))

    async def inert():
        await expect(page.locator("main")).to_contain_text("<script>alert(1)</script>")
        assert (
            await page.locator("main :is(script, img, [onerror], [href^=javascript])").count() == 0
        )
        assert await page.locator("b", has_text=re.compile("^bold$")).count() == 0
        assert "\x1b" not in await page.content()

    await page.get_by_label("Project").select_option("app")
    await say(page, HOSTILE)
    await expect(page.locator(".ask .arguments")).to_contain_text("\\u001b[2J \\u202e")
    await inert()
    chat = page.url
    for path in ("running", "approvals"):
        await page.goto(f"{home}/{path}")
        await inert()
    await page.get_by_text("Edit…").click()
    await button(page, "Approve with these").click()
    await page.goto(chat)
    await expect(page.locator(".answer")).to_contain_text(
        "[image: pixel] (https://pixel.invalid/) [click](javas"
    )
    await inert()
    assert [each["text"] for each in await items(stack.http, "/v1/schedules", {})] == [HOSTILE]

    await go(page, "Details")
    await page.locator("a.tool").first.click()
    await expect(page.get_by_role("dialog")).to_contain_text("{{ 7 * 7 }}")
    await inert()
    (row, *_) = await until(lambda: items(stack.http, "/v1/ai-log?action=act", {}))
    for path in ("tasks", f"log/{row['id']}", f"tasks?query={HOSTILE[:70]}"):
        await page.goto(f"{home}/{path}")
        await inert()
    assert (alerts, [url for url in fetched if "/ui/" not in url]) == ([], [])
