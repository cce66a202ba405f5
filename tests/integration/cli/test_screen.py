"""`shunter chat` under Textual's pilot, on real workers."""

from contextlib import asynccontextmanager

import pytest

from shunter.cli.screen.app import ChatApp
from shunter.client import AsyncClient
from shunter.testing import Gate, Reply, call, error
from shunter_schemas import TaskSubmitted
from tests.support.access import items, ok
from tests.support.scripts import direct, in_goal, planned, simple
from tests.support.stack import TOKEN
from tests.support.waiting import until

pytestmark = pytest.mark.slow


@asynccontextmanager
async def chat(stack, model=None, project=None):
    if model:
        await stack.run(model)
    client = AsyncClient(str(stack.http.base_url), TOKEN)
    async with ChatApp(client, "c", project).run_test(size=(130, 50)) as pilot:
        yield pilot


def segments(pilot):
    return [part for line in pilot.app.screen._compositor.render_strips() for part in line]


def screen(pilot):
    return "".join(segment.text for segment in segments(pilot))


async def shown(pilot, text):
    """The style in which the text appears."""
    found = await until(lambda: [part for part in segments(pilot) if text in part.text], limit=60)
    return found[0].style


def back(pilot):
    return until(lambda: len(pilot.app.screen_stack) == 1)


async def send(pilot, text):
    pilot.app.screen.query_one("Entry").text = text
    await pilot.press("enter")


async def test_goals_thoughts_results_errors_and_an_edited_approval(stack):
    steps = [
        Reply("<think>Notes first.</think>", call("read_file", path="notes.txt").tool_calls),
        call("read_file", path="missing.txt"),
        "Read.",
    ]
    model = (
        planned(a=[], b=["a"])
        .when(in_goal("a"), *steps)
        .when("", call("schedule_task", text="Count", cron="0 9 1 1 *"), "Scheduled.")
    )
    async with chat(stack, model, "app") as pilot:
        await pilot.press(*"Go", "ctrl+j", *"on", "enter")
        await until(lambda: pilot.app.asked, limit=60)
        await pilot.press(*"yes")
        for text in ("✓ Goal a", "● Goal b", "medium risk", "0 9 1 1 *", "Waiting for a person."):
            assert text in screen(pilot)

        await pilot.press("ctrl+e")
        await send(pilot, '{"text": 5}')
        await shown(pilot, "is not of type")
        await send(pilot, '{"text": "Count", "cron": "0 8 1 1 *"}')
        kinds = ["The final answer.", "Notes first.", "The hive code is 4711.", "✕ "]
        colours = [(await shown(pilot, text)).color for text in kinds]
        assert len(set(colours)) == 4
        assert pilot.app.query_one("Entry").text == "yes"
    assert [each["cron"] for each in await items(stack.http, "/v1/schedules", {})] == ["0 8 1 1 *"]
    assert [each["text"] for each in await items(stack.http, "/v1/conversations/c/turns", {})] == [
        "Go\non"
    ]


async def test_keys_approve_reject_and_answer(stack):
    model = (
        direct()
        .when(lambda prompt: prompt.messages[-1]["role"] == "tool", lambda p: f"Heard: {p.last}")
        .when(lambda prompt: "Ask" in prompt.last, call("ask_user", question="Which hive?"))
        .when("", call("schedule_task", text="Count", cron="0 9 1 1 *"))
    )
    async with chat(stack, model) as pilot:
        for text, keys in (("One", ["ctrl+y"]), ("Two", ["ctrl+n", *"No", "enter"])):
            await send(pilot, text)
            await until(lambda: pilot.app.asked, limit=60)
            await pilot.press(*keys)
            await until(lambda: not pilot.app.asked)
        await send(pilot, "Ask me")
        await until(lambda: pilot.app.asked, limit=60)
        await pilot.press("ctrl+y")
        await send(pilot, "The north one")
        await until(lambda: not pilot.app.asked)
    decisions = [each["decision"] for each in await items(stack.http, "/v1/approvals", {})]
    assert [(each["decision"], each["reason"], each["answer"]) for each in decisions] == [
        ("approve", None, "The north one"),
        ("reject", "No", None),
        ("approve", None, None),
    ]


async def test_a_chat_goes_on_where_it_was_left_and_text_stays_text(stack):
    hostile = "\x1b[2J[bold]x[/bold] [@click=app.quit]y[/] <b>z</b> &#27;"
    async with chat(stack, simple(hostile, Reply(["Half ", "way"], gate=Gate()))) as pilot:
        await send(pilot, "[red]First")
        await shown(pilot, "Completed.")
        await send(pilot, "Second")
        await shown(pilot, "Half")

    async with chat(stack) as pilot:
        await shown(pilot, "Half")
        for text in (
            "[red]First",
            "\ufffd[2J[bold]x[/bold] [@click=app.quit]y[/] <b>z</b>",
            "Second",
        ):
            assert screen(pilot).count(text) == 1
        assert "\x1b" not in screen(pilot)
        await pilot.press("ctrl+x")
        await shown(pilot, "Cancelled.")

    async with chat(stack, project="none") as pilot:
        await send(pilot, "Third")
        await shown(pilot, 'has no project "none"')
        assert pilot.app.query_one("Entry").text == "Third"


async def test_a_file_a_model_a_message_to_the_task_and_a_second_try(stack, tmp_path):
    (file := tmp_path / "hive log.txt").write_text("Calm.")
    held = Reply("Held.", gate=(gate := Gate()))
    async with chat(stack, simple(error(400, "Cross."), held, "One\nTwo")) as pilot:
        for key, text in (("ctrl+o", "nothing.txt"), (None, f"'{file}'"), ("ctrl+l", "scripted")):
            await pilot.press(*filter(None, [key]))
            await send(pilot, text)
            await (shown(pilot, "Can't read") if key == "ctrl+o" else back(pilot))
        await send(pilot, "Read it")
        await shown(pilot, "Cross.")
        await pilot.press("ctrl+r")
        await until(lambda: gate.held and "Tell the task" in screen(pilot))
        await pilot.press("ctrl+g")
        await send(pilot, "Be brief")
        await shown(pilot, "Added: Be brief")
        gate.open()
        await shown(pilot, "Two")
        assert "One Two" not in screen(pilot)
    sent = [(t.text, t.model, t.files[0].name) for t in (await stack.history()).of(TaskSubmitted)]
    assert sent == [("Read it", "scripted", "hive log.txt")] * 2


async def test_a_conversations_project_is_shown_cleared_and_chosen_again(stack):
    await stack.run(simple("One.", "Two.", "Three."))
    await stack.task(project="app", conversation="c")
    async with chat(stack) as pilot:
        await shown(pilot, "One.")
        assert pilot.app.query_one("#talk").border_subtitle == "app"
        for project, answer in (("", "Two."), ("app", "Three.")):
            await pilot.press("ctrl+p")
            await send(pilot, project)
            await back(pilot)
            await send(pilot, "Next")
            await shown(pilot, answer)
    turns = await items(stack.http, "/v1/conversations/c/turns")
    tasks = [await ok(stack.http.get(f"/v1/tasks/{turn['task']}")) for turn in turns]
    assert [task["project"] for task in tasks] == ["app", None, "app"]


async def test_text_that_was_begun_before_a_question_is_not_sent_as_its_answer(stack):
    question = call("ask_user", question="Which hive?")
    asking = Reply(tool_calls=question.tool_calls, gate=(gate := Gate()))
    async with chat(stack, direct().when("", asking, "Done.")) as pilot:
        await send(pilot, "Paint")
        await until(lambda: gate.held)
        await pilot.press(*"Hurry")
        gate.open()
        await until(lambda: pilot.app.asked, limit=60)
        await pilot.press("enter")
        await shown(pilot, "A question came while you typed")
        assert len(await stack.pending()) == 1
        await send(pilot, "North")
        await until(lambda: not pilot.app.asked)
    (asked,) = await items(stack.http, "/v1/approvals")
    assert asked["decision"]["answer"] == "North"
