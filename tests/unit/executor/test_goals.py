"""Whole goals: the tool loop, and direct commands."""

import itertools

from shunter.executor.tools import READS
from shunter.testing import Reply, ToolUse, call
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
from tests.support.scripts import direct, planned
from tests.support.world import World

FILE_TOOLS = ["read_file", "list_files", "search_files"]


def has_result(prompt):
    return prompt.tool_results


async def test_a_goal_gathers_context_then_plans_then_uses_tools(project):
    model = planned(a=[]).when("", call("read_file", path="notes.txt"), "It is 4711.")
    history = await World(model, project).run()

    plan, first, second = list(model.prompts)[2:5]
    assert "It keeps bees." in plan.last
    assert "src/" in plan.last
    assert "1. Look\n2. Report" in first.text
    assert second.tool_results == ["The hive code is 4711.\n"]
    assert history.one(GoalPlanned).steps == ("Look", "Report")
    progress = history.one(GoalProgress)
    assert (progress.step, progress.of, progress.action) == (1, 2, 'read_file(path="notes.txt")')
    assert history.closing.goals[0].detail == "It is 4711."


async def test_a_goal_has_its_own_tools_and_no_way_to_the_planner(project):
    model = planned(a=[]).when("", "Done.")
    await World(model, project).run()
    assert model.prompts[3].tools == [*FILE_TOOLS, "schedule_task", "ask_user", "notify_user"]


async def test_a_direct_command_gets_one_thought_one_tool_call_and_its_result(project):
    both = Reply(
        "I'll read it.", [ToolUse("read_file", {"path": "notes.txt"}), ToolUse("list_files")]
    )
    world = World(direct().when(has_result, "It is 4711.").when("", both), project)
    history = await world.run("Read notes.txt")

    assert history.one(ToolRequested).tool == "read_file"
    assert history.one(GoalProgress).message.content == "I'll read it."
    assert [started.action for started in history.of(LlmStarted)] == [
        "triage",
        "command",
        "command",
    ]
    assert history.closing.answer == "It is 4711."
    assert "".join(d.text for d in world.log.deltas if d.channel == "answer") == "It is 4711."


async def test_a_direct_command_that_wants_a_second_call_ends_with_the_first_result(project):
    history = await World(direct().when("", call("read_file", path="notes.txt")), project).run()
    assert history.closing.answer == "The hive code is 4711.\n"
    assert len(history.of(ToolStarted)) == 1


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
    assert model.prompts[4].last.startswith("Error: Refused")


async def test_parallel_calls_each_get_their_own_result(project):
    uses = [ToolUse("read_file", {"path": "notes.txt"}), ToolUse("list_files", {"path": "src"})]
    model = planned(a=[]).when("", Reply(tool_calls=uses), "Done.")
    await World(model, project).run()
    results = [(m["tool_call_id"], m["content"]) for m in model.prompts[4].messages[-2:]]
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
    assert "already made this very call" in model.prompts[5].last
    assert history.of(GoalFailed)[0].failure.kind == "stuck"
    assert len(history.of(ToolStarted)) == 2  # Once in the goal, and once in its retry.


async def test_a_model_that_alternates_two_calls_is_stopped(project):
    turns = itertools.cycle([call("list_files"), call("read_file", path="notes.txt")])
    history = await World(planned(a=[]).when("", lambda _: next(turns)), project).run()
    assert history.of(GoalFailed)[0].failure.kind == "stuck"
    assert len(history.of(ToolStarted)) == 4


async def test_a_model_that_invents_a_tool_is_told_and_then_stopped(project):
    model = planned(a=[]).when("", call("read_files", path="notes.txt"))
    history = await World(model, project).run()
    assert 'no tool "read_files". Did you mean "read_file"?' in model.prompts[4].last
    assert history.of(GoalFailed)[0].failure.kind == "stuck"
    assert history.of(ToolRequested) == []


async def test_a_long_result_is_shortened_for_the_model_and_kept_whole_in_the_log(project):
    (project / "big.txt").write_text(text := "a line of text\n" * 10_000)
    model = direct().when("", call("read_file", path="big.txt"), "Long.")
    history = await World(model, project).run()
    assert history.one(ToolCompleted).result == text
    assert model.prompts[-1].last.endswith("[Shortened: this is the first 800 of 10,001 lines.]")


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
    assert "4711" in model.prompts[4].last
    assert not any(prompt.tools or prompt.tool_results for prompt in model.prompts)


async def test_without_native_tool_calls_a_tools_own_definitions_still_resolve():
    tools = FakeTools().add("map__go", READS, at={"$ref": "#/$defs/City"})
    tools.tools[0].spec.parameters["$defs"] = {"City": {"enum": ["Brno"]}}
    choices = [{"tool": "map__go", "arguments": {"at": at}} for at in ("Oz", "Brno")]
    answer = {"tool": "final_answer", "arguments": {"text": "There."}}
    model = planned(a=[]).when("", *choices, answer, schema="tool")
    await World(model, native_tools=False, tools=tools).run()
    assert tools.ran == [("map__go", {"at": "Brno"})]
