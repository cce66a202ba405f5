"""Beside tests that already fail, a change is judged test by test."""

import pytest

from shunter.testing import ScriptedModel, call
from shunter_schemas import CodingCompleted, CodingStarted
from tests.support.browser import expect, signed_in
from tests.support.coding import FIX, FIXED, commit
from tests.support.scripts import direct

pytestmark = pytest.mark.slow
EDIT = call("edit_file", path="calc.py", old="a - b", new="a + b")
OTHERS = """import calc, other


def test_old_and_red():
    assert other.READY


def test_zero():
    assert calc.add(3, 0) == 3
"""
PYTEST = {
    "verify": "python -m pytest -q -p no:cacheprovider",
    "env": {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
}
PARTLY = (
    "Partly verified: it fixes test_calc.py::Adding::test_two_and_two, and breaks no other test "
    "that the check runs. These failed before the change, and still do: "
    "test_others.py::test_old_and_red."
)


@pytest.fixture(autouse=True)
def _with_a_red_test(repository):
    commit(repository, **{"test_others.py": OTHERS, "other.py": "READY = False\n"})


async def test_a_fix_beside_a_red_test_completes_and_the_model_and_the_page_say_so(coding, browser):
    model = direct().when("", EDIT, "Fixed.", "Fixed, and another still fails.")
    stack = await coding({}, model, project=PYTEST)

    turn = await stack.turn("Fix test_two_and_two", project="app")

    assert "still do: test_others.py::test_old_and_red" in "".join(p.last for p in model.prompts)
    assert turn["state"] == "completed"
    assert turn["answer"].startswith("Fixed, and another still fails.")
    assert turn["answer"].endswith(PARTLY)
    page = await signed_in(browser, stack.http)
    await page.get_by_role("navigation", name="Conversations").get_by_role("link").last.click()
    await expect(page.locator(".not-done")).to_contain_text("Partly verified")
    await expect(page.locator(".foot .state")).to_have_text("completed, not verified")


async def test_a_model_that_then_fixes_the_rest_ends_verified_on_the_same_branch(coding):
    rest = call("edit_file", path="other.py", old="False", new="True")
    stack = await coding({}, direct().when("", EDIT, "Fixed.", rest, "All fixed."), project=PYTEST)

    history = await stack.task("Fix the tests", project="app")

    first, second = history.of(CodingCompleted)
    assert (first.branch, history.closing.not_done) == (second.branch, ())
    assert history.closing.answer.endswith(f"on the branch {first.branch}. Verified.")
    assert len([each for each in history.closing.artifacts if each.kind == "diff"]) == 2


async def test_an_agents_fix_beside_a_red_test_is_kept(coding, script):
    history = await (await coding({"a": script(FIX)}, project=PYTEST)).task(project="app")
    assert history.one(CodingCompleted).verdict == PARTLY


@pytest.mark.parametrize(
    ("edit", "text", "told"),
    [
        (
            ("calc.py", "a - b", "a * b"),
            "Fix it",
            "did not fail before: test_others.py::test_zero.",
        ),
        (("calc.py", "a - b", "a + b"), "Fix test_old_and_red.", "No new test fails, but these"),
        (
            ("test_calc.py", "def test_two", "def skip_two"),
            "Fix it",
            "No new test fails, but these",
        ),
    ],
)
async def test_a_broken_a_named_or_a_removed_test_is_no_progress(coding, edit, text, told):
    wrong = call("edit_file", **dict(zip(("path", "old", "new"), edit, strict=True)))
    stack = await coding({}, model := direct().when("", wrong, "Fixed."), project=PYTEST)

    closing = (await stack.task(text, project="app")).closing

    assert closing.type == "task.failed"
    assert told in closing.answer
    assert told in model.prompts[-1].last


async def test_a_test_that_is_bent_to_pass_beside_a_red_one_is_not_verified(coding):
    bend = call("edit_file", path="test_calc.py", old=", 4)", new=", 0)")
    stack = await coding({}, direct().when("", bend, "Fixed."), project=PYTEST)
    job = (await stack.task(project="app")).one(CodingCompleted)
    assert job.verdict.startswith("Not verified: it passes only with its own changes to the tests")


@pytest.mark.parametrize("is_green", [False, True])
async def test_a_fix_that_changes_nothing_completes_only_if_the_check_passes(
    coding, repository, is_green
):
    if is_green:
        commit(repository, **{"calc.py": FIXED, "other.py": "READY = True\n"})
    kind = {"kind": "direct_command", "complexity": "simple", "language": "English"}
    model = ScriptedModel().when(
        "", kind | {"wants": "edit", "topic": "code_change"}, schema="triage"
    )
    model.when("", call("notify_user", note="All is well."), "Nothing is wrong.")

    history = await (await coding({}, model, project=PYTEST)).task("Fix the test", project="app")

    assert history.one(CodingStarted).reason == "Checking the project as it is."
    assert history.closing.type == ("task.completed" if is_green else "task.failed")
    assert ("still fails. These tests do: test_calc.py::" in history.closing.answer) != is_green
