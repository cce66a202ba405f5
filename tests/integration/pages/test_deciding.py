"""What the pages tell someone who must decide, at both widths."""

import re

import pytest

from shunter.testing import Gate, Reply, call, error
from shunter_schemas import TaskSteered, TaskSubmitted
from tests.support.access import key, ok
from tests.support.browser import button, expect, go, say
from tests.support.fake_tools import TEXT, FakeTools
from tests.support.scripts import NEEDS_APPROVAL, direct, errands
from tests.support.waiting import until

pytestmark = pytest.mark.slow

MAIL = {"to": "ann", "body": "Dear Ann,\r\nthe bees are well.", "note": "\nA\r\nB\nC", "copies": 1}
BRING_A_FILE = """([target, type, name]) => {
  const data = new DataTransfer();
  data.items.add(new File(["Calm."], name));
  const options = { bubbles: true, cancelable: true, dataTransfer: data, clipboardData: data };
  const event = new (type === "drop" ? DragEvent : ClipboardEvent)(type, options);
  document.querySelector(target).dispatchEvent(event);
}"""


async def test_a_key_that_only_approves_sees_what_it_decides_and_edits_it_by_field(
    stack, tab, axe, monkeypatch
):
    shape = dict.fromkeys(MAIL, TEXT) | {"copies": {"type": "integer"}}
    tools = FakeTools().add("mail__send", about="Sends a letter at once.", **shape)
    monkeypatch.setattr("shunter.executor.worker.Sources", lambda *_: tools)
    await stack.run(errands(direct().when(lambda p: "Write" in p.last, call("mail__send", **MAIL))))
    await stack.turn("Ann keeps bees.", project="app")
    id = await stack.submit("Write to her", conversation="c")
    page = await tab(await key(stack.http, "default", "approve", name="phone"))

    ask = page.locator(".ask")
    for shown in ("Write to her", "Project app", "Run mail__send?", "Sends a letter at once."):
        await expect(ask).to_contain_text(shown)
    assert await ask.locator("dd").nth(1).inner_text() == "Dear Ann,\nthe bees are well."
    await expect(page.locator(".account a")).to_have_text("phone in default")
    await expect(page.locator(".top nav a")).to_contain_text(["Approvals"])
    await go(page, "The conversation")
    await expect(page.locator("#conversation")).to_contain_text("Ann keeps bees.")
    await page.get_by_text("Edit…").click()
    await page.get_by_role("textbox", name="body", exact=True).fill("Dear Ann,\nthey have swarmed.")
    await page.get_by_label("copies").fill("two")
    await button(page, "Approve your edit").click()
    await expect(page.get_by_label("copies")).to_have_accessible_description(re.compile("as JSON"))
    assert await axe(page) == []
    await page.get_by_label("copies").fill("2")
    await button(page, "Approve your edit").click()

    await stack.finished(id)
    edited = MAIL | {"body": "Dear Ann,\r\nthey have swarmed.", "copies": 2}
    assert tools.ran == [("mail__send", edited)]
    await expect(page.locator("main .state")).to_have_text(["approved with changes"])
    await expect(page.locator("main")).not_to_contain_text("Ann keeps bees.")


async def test_an_edit_is_a_diff_and_a_commands_output_is_live(stack, tab, coding):
    edit = call("edit_file", path="calc.py", old="    return a - b", new="    return a + b")
    model = direct().when("", edit, call("run_command", command="echo begun; sleep 600"))
    await coding({}, model, settings={"require_approval": ["code_change"]})
    page = await tab()
    await page.get_by_label("Project").select_option("app")
    await say(page, "Fix it")

    await expect(page.locator(".ask .gd")).to_have_text("-    return a - b")
    await expect(page.locator(".ask .gi")).to_have_text("+    return a + b")
    await button(page, "Approve").click()
    await expect(page.get_by_role("log", name="The command's output")).to_have_text("begun")
    await expect(page.get_by_role("log")).to_be_visible()
    await button(page, "Cancel").click()
    await expect(page.locator(".foot")).to_contain_text("cancelled")


async def test_enter_answers_a_question_and_each_outcome_has_its_own_word(stack, tab, axe):
    question = call("ask_user", question="Which **colour**?")
    answer = "Red it is.\nSee https://hive.example/paint, and calc.py."
    model = direct().when(lambda p: p.tool_results and "Red" in p.last, answer)
    model.when(lambda prompt: prompt.last.endswith("Paint"), question)
    await stack.run(errands(model))
    page = await tab()
    await say(page, "Paint")
    await expect(page.locator(".ask strong")).to_have_text("colour")
    await expect(page.locator("#send")).to_have_text("Answer")
    assert await axe(page) == []
    await say(page, "Red")
    await expect(page.locator(".answer a")).to_have_text(["https://hive.example/paint"])
    await expect(page.locator(".answer br")).to_have_count(1)
    assert len((await stack.history()).of(TaskSubmitted)) == 1

    await stack.submit(NEEDS_APPROVAL)
    await ok(stack.answer(*await stack.pending(), "edit", instruction="In May."))
    id = await stack.submit(NEEDS_APPROVAL)
    await go(page, "Approvals")
    await expect(page.locator(".ask")).to_have_count(1)
    await ok(stack.http.post(f"/v1/tasks/{id}/cancel"))
    await expect(page.locator("#decided .state")).to_have_text(
        ["withdrawn", "sent back", "answered"]
    )
    await expect(page.locator("#decided")).to_contain_text("Withdrawn, as its task stopped")
    await expect(page.locator("main").get_by_role("button")).to_have_count(0)


async def test_files_a_model_steering_and_a_second_try(stack, tab, axe):
    held = Reply("Held.", gate=(gate := Gate()))
    missing = call("schedule_task", text="Count", cron="0 9 1 1 *")
    await stack.run(
        direct().when("", *[error(400, "Cross.")] * 2, held, "Brief.", missing, "Sorry.")
    )
    page = await tab()
    await page.get_by_label("Attach", exact=True).set_input_files(
        {"name": "wrong.txt", "mimeType": "text/plain", "buffer": b""}
    )
    await page.evaluate(BRING_A_FILE, ["main", "drop", "log.txt"])
    await page.evaluate(BRING_A_FILE, ["#text", "paste", "log.txt"])
    await button(page, "Remove wrong.txt").click()
    await page.get_by_label("Project").select_option("app")
    await page.get_by_label("Model").select_option("scripted")
    assert await axe(page) == []
    await say(page, " ")
    await expect(page.locator("#compose-problem")).to_have_text(
        re.compile("^Check the text: it is empty")
    )
    await say(page, "Read these")

    await button(page, "Try again").click()
    await until(lambda: gate.held)
    await expect(page.locator(".turn")).to_have_count(2)
    await page.get_by_label("Message").fill("Be brief")
    await button(page, "Tell the running task").click()
    await expect(page.locator(".asked").last).to_have_text("Added: Be brief")
    gate.open()
    await expect(page.locator(".answer").last).to_have_text("Brief.")

    await page.get_by_label("Project").select_option("")
    await say(page, "Plan it")
    await ok(stack.answer(*await stack.pending(), "reject"))
    await expect(page.locator(".not-done")).to_be_visible()
    await expect(page.locator(".answer").last).to_have_text("Sorry.")
    history = await stack.history()
    files = [("log.txt", b"Calm."), ("log-2.txt", b"Calm.")]
    assert [
        (task.project, task.model, [(file.name, file.content) for file in task.files])
        for task in history.of(TaskSubmitted)
    ] == [("app", "scripted", files), ("app", "scripted", files), (None, "scripted", [])]
    assert history.one(TaskSteered).text == "Be brief"
    await page.get_by_role("link", name="Details").last.click()
    await expect(page.locator(".not-done").first).to_be_visible()
