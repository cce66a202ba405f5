"""`shunter task replay`, on exported files. The other tests verify the tasks that they finish."""

import json

import pytest
from typer.testing import CliRunner

from shunter.base.errors import SetupError
from shunter.cli import app
from shunter.planner import decide
from shunter.testing import call
from tests.support.fake_tools import office
from tests.support.scripts import in_goal, planned
from tests.support.system import ROOT
from tests.support.world import World


@pytest.fixture
async def export(tmp_path):
    """Two goals, with a repaired reply and an edited approval."""
    model = planned(a=[], b=["a"]).when(lambda p: p.tool_results, "Sent\u2028to all.")
    model.when(in_goal("a"), call("mail__send", to="bob")).when("", "", "Done.")
    world = World(model, tools=office())
    await world.until_asked("Mail Bob")
    await world.answer("edit", arguments={"to": "eve"}, approver="ann")
    lines = (event.model_dump_json() + "\n" for event in await world.finish())
    (file := tmp_path / "task.jsonl").write_text("".join(lines))
    return file


@pytest.fixture
def edit_prompt(tmp_path, monkeypatch):
    def edit(name):
        (folder := tmp_path / "prompts").mkdir()
        shipped = (ROOT / "prompts" / f"{name}.md").read_text()
        (folder / f"{name}.md").write_text(f"Be polite.\n{shipped}")
        monkeypatch.setenv("SHUNTER_PROMPTS_DIR", str(folder))

    return edit


def replay(*arguments, **options):
    arguments = ["task", "replay", *map(str, arguments)]
    return CliRunner().invoke(app, arguments, catch_exceptions=False, **options)


def moments(*arguments):
    return json.loads(replay(*arguments, "--json").stdout)["items"]


def test_the_timeline_hangs_each_lane_below_the_event_that_opened_it(export):
    found = moments(export)
    assert len(found) == export.read_bytes().count(b"\n")
    depths = {moment["id"].partition("/")[0]: moment["depth"] for moment in found}
    assert [depths[lane] for lane in ("plan", "g1", "g1-call-1", "approvals")] == [0, 1, 2, 2]
    ids = [moment["id"] for moment in found]
    opened = next(moment for moment in found if moment["id"] == "g1-tool-1/1")
    asked = found[ids.index(opened["id"]) - 1]
    assert (asked["id"], asked["summary"]) == (opened["caused_by"], 'mail__send(to="eve")')

    text = replay(export).stdout
    assert "edit, by ann" in text
    assert text.splitlines()[-1].startswith("Task t is completed")


def test_it_is_filtered_by_lane_and_by_type(export):
    found = moments(export, "--lane", "g2*", "--type", "llm.completed", "--type", "*.retrying")
    assert [(moment["id"], moment["type"]) for moment in found] == [
        ("g2-call-1/2", "llm.completed"),
        ("g2-call-2/2", "llm.retrying"),
        ("g2-call-2/4", "llm.completed"),
    ]
    assert all(moment["prompt_tokens"] > 0 for moment in found)


def test_an_export_verifies_however_it_was_saved_and_however_far_it_got(export):
    lines = export.read_bytes().splitlines()
    listed = json.dumps({"items": [json.loads(line) for line in lines], "next": None}, indent=1)
    verdicts = [
        replay("-", "--verify", input=content)
        for content in (export.read_bytes(), b"\xef\xbb\xbf" + b"\r\n\r\n".join(lines), listed)
    ]
    assert {(done.exit_code, done.stdout) for done in verdicts} == {(0, verdicts[0].stdout)}
    assert replay("-", "--verify", input=b"\n".join(lines[:20])).exit_code == 0


@pytest.mark.parametrize(
    ("prompt", "event"),
    [
        ("triage", "triage/1 (llm.requested)"),
        ("act", "g1/6 (llm.requested)"),
        ("repair", "g2-call-2/3 (llm.started)"),
    ],
)
def test_an_edited_prompt_diverges_at_its_first_use(export, edit_prompt, prompt, event):
    edit_prompt(prompt)
    done = replay(export, "--verify")
    assert (done.exit_code, event in done.stdout) == (1, True), done.stdout
    changed = [line for line in done.stdout.splitlines()[3:] if line.startswith(("+", "-"))]
    assert changed == ["+  | Be polite."]


def test_a_prompt_that_the_task_never_used_changes_nothing(export, edit_prompt):
    edit_prompt("review")
    assert replay(export, "--verify").exit_code == 0


def test_a_decision_that_now_raises_shows_its_traceback(export, monkeypatch):
    monkeypatch.setattr(decide, "problems_with", lambda *_: 1 / 0)
    found = json.loads(replay(export, "--verify", "--json").stdout)["divergence"]
    assert (found["type"], "+ZeroDivisionError" in found["diff"]) == ("task.planned", True)


@pytest.mark.parametrize(
    ("spoil", "problem"),
    [
        (lambda lines: [], "does not begin with task.submitted"),
        (lambda lines: [*lines[:2], lines[2][:40]], "line 3 is no event"),
        (lambda lines: [lines[0], *lines[2:]], "triage/1 is missing"),
        (lambda lines: [*lines, lines[0].replace(b'"subject":"t"', b'"subject":"u"')], "one task"),
        (lambda lines: [lines[0], lines[1].replace(b"llm.requested", b"llm.wished")], "newer"),
    ],
)
def test_a_spoilt_export_is_named_for_what_it_is(export, spoil, problem):
    export.write_bytes(b"\n".join(spoil(export.read_bytes().splitlines())))
    with pytest.raises(SetupError, match=problem):
        replay(export, "--verify")
