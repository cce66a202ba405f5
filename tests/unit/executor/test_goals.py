"""Whole goals: the tool loop, and direct commands."""

import itertools
import re

import pytest

from shunter.executor.tools.base import READS
from shunter.testing import Reply, ScriptedModel, ToolUse, call, triage
from shunter_schemas import (
    ContextFailed,
    GoalFailed,
    GoalPlanned,
    GoalProgress,
    LlmStarted,
    TaskCompleted,
    ToolCompleted,
    ToolFailed,
    ToolRequested,
    ToolStarted,
)
from tests.support.fake_tools import FakeTools
from tests.support.scripts import direct, in_goal, planned, results, simple
from tests.support.world import World

FILE_TOOLS = ["read_file", "list_files", "search_files"]


async def test_a_goal_gathers_context_then_plans_then_uses_tools(project):
    model = planned(a=[], b=["a"]).when(in_goal("b"), "Noted.")
    model.when("", call("read_file", path="notes.txt"), "It is 4711.")
    history = await World(model, project).run()

    plan, first, second = list(model.prompts)[2:5]
    assert "It keeps bees." in plan.last
    assert "src/" in plan.last
    assert "1. Look\n2. Report" in first.text
    assert second.tool_results == ["The hive code is 4711.\n"]
    assert history.of(GoalPlanned)[0].steps == ("Look", "Report")
    progress = history.one(GoalProgress)
    assert (progress.step, progress.of, progress.action) == (1, 2, 'read_file(path="notes.txt")')
    assert history.closing.goals[0].detail == "It is 4711."


async def test_one_goal_with_one_tool_costs_four_model_calls(project):
    model = planned(a=[]).when("", call("read_file", path="notes.txt"), "It is 4711.")
    history = await World(model, project).run()
    assert [call.action for call in history.of(LlmStarted)] == ["triage", "decompose", "act", "act"]
    assert history.closing.answer == "It is 4711."


async def test_a_goal_has_its_own_tools_and_no_way_to_the_planner(project):
    model = planned(a=[]).when("", "Done.")
    await World(model, project).run()
    others = ["schedule_task", "fetch_url", "run_command", "ask_user", "notify_user"]
    assert model.prompts[-1].tools == [*FILE_TOOLS, *others]


@pytest.mark.parametrize("kind", ["simple_query", "direct_command"])
async def test_whatever_triage_chose_a_task_gets_the_calls_that_it_needs(project, kind):
    model = ScriptedModel().when("", triage(kind), schema="triage")
    model.when("", call("search_files", query="hive"), call("read_file", path="notes.txt"), "4711.")
    history = await (world := World(model, project)).run("Open sesame")

    assert 'the project "app"' in model.prompts[0].text
    assert [each.tool for each in history.of(ToolRequested)] == ["search_files", "read_file"]
    assert history.closing.answer == "4711."
    assert "".join(d.text for d in world.log.deltas if d.channel == "answer") == "4711."


async def test_a_tools_raw_result_is_never_the_answer(project):
    history = await World(direct().when("", call("read_file", path="notes.txt")), project).run()
    assert (history.closing.failure.kind, history.closing.answer) == ("stuck", "")


async def test_the_reads_of_one_turn_run_together_and_a_write_waits_for_them():
    tools = FakeTools().add("a__get", READS, "A").add("b__get", READS, "B").add("mail__send")
    uses = [ToolUse(name) for name in ("a__get", "b__get", "mail__send")]
    world = World(model := direct().when("", Reply(tool_calls=uses), "Done."), tools=tools)
    await world.submit(require_approval=[])
    await world.settle(holding=["tools"])
    assert [each.tool for each in world.history.of(ToolRequested)] == ["a__get", "b__get"]

    await world.deliver(world.pending[-1])
    await world.finish()
    assert [name for name, _ in tools.ran] == ["b__get", "a__get", "mail__send"]
    assert results(model) == ["A", "B", "Done."]


async def test_looking_again_at_something_outside_is_not_stuck():
    states = iter(["running"] * 6 + ["passed"])

    async def status():
        return next(states)

    model = direct().when(lambda prompt: prompt.last == "passed", "It passed.")
    tools = FakeTools().add("ci__status", READS, status)
    history = await World(model.when("", call("ci__status")), tools=tools).run()
    assert history.closing.answer == "It passed."


async def test_a_direct_command_without_a_project_is_told_so():
    model = direct().when("no project", "I can't read files here.")
    assert (await World(model).run()).closing.answer == "I can't read files here."
    assert not set(model.prompts[-1].tools) & set(FILE_TOOLS)


async def test_arguments_that_break_the_schema_go_back_to_the_model_and_nothing_runs(project):
    model = direct().when("", call("read_file", file=7), call("read_file", path="notes.txt"), "Ok.")
    history = await World(model, project).run()

    assert history.one(ToolFailed).failure.kind == "invalid_arguments"
    assert "'path' is a required property" in model.prompts[2].last
    assert len(history.of(ToolStarted)) == 1
    assert history.closing.answer == "Ok."


async def test_a_tools_error_goes_back_to_the_model(project):
    model = planned(a=[]).when("", call("read_file", path="../secret"), "I may not.")
    await World(model, project).run()
    assert model.prompts[-1].last.startswith("Error: Refused")


async def test_parallel_calls_each_get_their_own_result(project):
    uses = [ToolUse("read_file", {"path": "notes.txt"}), ToolUse("list_files", {"path": "src"})]
    model = planned(a=[]).when("", Reply(tool_calls=uses), "Done.")
    await World(model, project).run()
    results = [(m["tool_call_id"], m["content"]) for m in model.prompts[-1].messages[-2:]]
    assert results == [("call_0", "The hive code is 4711.\n"), ("call_1", "hive.py")]


async def test_the_loop_is_bounded_by_max_iterations_per_goal(project):
    fresh = itertools.count()
    model = planned(a=[]).when("", lambda _: call("search_files", query=f"q{next(fresh)}"))
    history = await World(model, project).run(max_iterations_per_goal=4)
    assert [failed.failure.kind for failed in history.of(GoalFailed)] == ["iteration_limit"] * 2
    assert sum(bool(prompt.tools) for prompt in model.prompts) == 2 * 4


async def test_a_model_that_repeats_a_call_is_told_and_then_stopped(project):
    model = planned(a=[]).when("", call("list_files"))
    history = await World(model, project).run()
    assert "Don't repeat it" in model.prompts[4].last
    assert history.of(GoalFailed)[0].failure.kind == "stuck"


async def test_a_model_that_alternates_two_calls_is_stopped(project):
    turns = itertools.cycle([call("list_files"), call("read_file", path="notes.txt")])
    history = await World(planned(a=[]).when("", lambda _: next(turns)), project).run()
    assert history.of(GoalFailed)[0].failure.kind == "stuck"
    assert len(history.of(ToolStarted)) == 2 * (2 + 3)  # In the goal, and in its retry.


async def test_a_model_that_invents_a_tool_is_told_and_then_stopped(project):
    model = planned(a=[]).when("", call("read_files", path="notes.txt"))
    history = await World(model, project).run()
    assert 'no tool "read_files". Did you mean "read_file"?' in model.prompts[3].last
    assert history.of(GoalFailed)[0].failure.kind == "stuck"
    assert history.of(ToolRequested) == []


async def test_a_long_result_is_shortened_for_the_model_and_kept_whole_in_the_log():
    tools = FakeTools().add("wiki__get", READS, text := "a line of text\n" * 10_000)
    world = World(model := direct().when("", call("wiki__get"), "Long."), tools=tools, context=9000)
    await world.send("Get it", conversation=None)
    assert (await world.finish()).one(ToolCompleted).result == text
    assert re.search(r"\[Shortened: this is the first \d{3} of 10,001 lines.]$", results(model)[0])


async def test_of_a_long_file_only_what_the_model_gets_is_logged(project):
    (project / "big.txt").write_text("a line of text\n" * 10_000)
    model = direct().when("", call("read_file", path="big.txt", start_line=11), "Long.")
    history = await World(model, project).run()
    assert [history.one(ToolCompleted).result] == results(model)
    assert results(model)[0].endswith("[Lines 11-1692 of 10,000. Go on with start_line=1693.]")


async def test_a_project_whose_folder_is_gone_fails_the_goal_with_the_mend(tmp_path):
    history = await World(direct().when("", "Never."), tmp_path / "gone").run()
    assert history.of(ContextFailed)
    assert "Check projects.app.path" in history.closing.failure.message


async def test_without_native_tool_calls_the_choice_of_tool_is_a_schema(project):
    read = {"tool": "read_file", "arguments": {"path": "notes.txt"}}
    answer = {"tool": "final_answer", "arguments": {"text": "It is 4711."}}
    model = planned(a=[]).when("", read, answer, schema="tool")
    history = await World(model, project, native_tools=False).run()

    assert isinstance(history.closing, TaskCompleted)
    assert history.closing.goals[0].detail == "It is 4711."
    assert "4711" in model.prompts[-1].last
    assert not any(prompt.tools or prompt.tool_results for prompt in model.prompts)


async def test_without_native_tool_calls_a_plain_question_is_answered_in_words():
    history = await World(model := simple("It excludes."), native_tools=False).run()
    assert (history.closing.answer, model.prompts[-1].schema) == ("It excludes.", None)


async def test_without_native_tool_calls_a_tools_own_definitions_still_resolve():
    tools = FakeTools().add("map__go", READS, at={"$ref": "#/$defs/City"})
    tools.tools[0].spec.parameters["$defs"] = {"City": {"enum": ["Brno"]}}
    choices = [{"tool": "map__go", "arguments": {"at": at}} for at in ("Oz", "Brno")]
    answer = {"tool": "final_answer", "arguments": {"text": "There."}}
    model = planned(a=[]).when("", *choices, answer, schema="tool")
    await World(model, native_tools=False, tools=tools).run()
    assert tools.ran == [("map__go", {"at": "Brno"})]
