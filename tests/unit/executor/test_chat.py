"""Conversations with a setup of their own: state, structured replies, validators and fallbacks."""

import asyncio
import json
from itertools import pairwise

import pytest
from hypothesis import given, settings

from shunter.base.errors import Refused
from shunter.executor.tools.base import NotSent, Result, Tool, ToolError
from shunter.testing import Reply, ScriptedModel, ToolUse, call, error
from shunter_schemas import (
    HistoryCompacted,
    LlmRequested,
    LlmRetrying,
    TaskCancelled,
    TaskCompleted,
    TaskFailed,
    TaskView,
    Traits,
)
from tests.support.fake_tools import TEXT, office, spec
from tests.support.scripts import assert_calls_have_results, extends, summarises
from tests.support.stirring import RANDOM, assert_all_work_ended, stir
from tests.support.world import World

READS = Traits(read_only=True)
MOVE = {"type": "object", "properties": {"to": TEXT, "why": TEXT}, "required": ["to"]}
CHECKED = {"json_schema": MOVE, "validator": "game__check", "fallback": {"to": "home"}}
BIG = {f"square{n}": n for n in range(30)}


def game(verdict=None):
    """A validator that likes only the north, and a tool that looks at the state."""
    tools = office().add("game__look", READS, "A meadow.", state={"type": "object"})

    async def check(arguments):
        tools.ran.append(("game__check", arguments))
        fine = arguments["to"] == "north"
        usual = json.dumps({"valid": fine, "reason": f"There is no way {arguments['to']}."})
        return Result(text=verdict() if verdict else usual)

    takes = spec("game__check", "Checks.", {"to": TEXT}, {"state": {"type": "object"}})
    tools.tools.append(Tool(takes, check))
    return tools


def moving(*directions):
    return ScriptedModel().when(
        "", *({"to": to, "why": "So."} for to in directions), schema="reply"
    )


async def world_with(model, /, tools=None, native_tools=True, context=None, **setup):
    world = World(model, tools=tools or game(), native_tools=native_tools, context=context)
    await world.set_up(system_prompt="You are a bee.", **setup)
    return world


async def test_a_turn_is_one_call_with_the_conversations_own_prompt_and_tools():
    model = ScriptedModel().when("", "Buzz.")
    world = await world_with(model, tools=game(), temperature=0.1, model="m")
    assert (await world.say("Hi {{ state }}")).answer == "Buzz."
    (prompt,) = model.prompts
    assert [m["content"] for m in prompt.messages] == ["You are a bee.", "Hi {{ state }}"]
    assert (prompt.tools, prompt.request["temperature"]) == ([], 0.1)
    request = world.history.one(LlmRequested)
    assert (request.channel, request.model) == ("answer", "m")


async def test_the_state_is_sent_whole_then_as_changes_and_whole_again_after_a_summary():
    model = ScriptedModel().when(summarises, "So far.").when("", "Buzz.")
    world = await world_with(model, history_messages=6)
    states = [{"map": BIG | {"x": 1}, "n": 1}, {"map": BIG | {"y": "é"}, "n": 1}]
    for state in (*states, states[1], None, None, {"map": BIG, "n": 2}):
        await world.say("Go", state=state)
    whole, changed, same, unsent, again, last = (p.last for p in model.prompts if not summarises(p))

    assert json.loads(whole.splitlines()[1]) == states[0]
    assert changed == 'Changes: {"map":{"y":"é"}}\nRemoved: ["/map/x"]\n\nGo'
    assert same == unsent == "Go"
    assert json.loads(again.splitlines()[1]) == states[1]
    assert last == 'Changes: {"n":2}\nRemoved: ["/map/y"]\n\nGo'


async def test_free_chat_mixes_with_structured_turns_and_the_prompt_only_grows():
    model = moving("north").when("", "Because.")
    world = await world_with(model, reply={"json_schema": MOVE})
    other = {"type": "object", "properties": {"to": {"enum": ["north"]}}}
    ends = [
        await world.say("Move", state=BIG),
        await world.say("Why?", free_chat=True),
        await world.say("Once more", reply={"json_schema": other}),
        await world.say("Move", state=BIG | {"a": 1}),
    ]
    assert [end.result and end.result["to"] for end in ends] == ["north", None, "north", "north"]
    assert ends[1].answer == "Because."
    assert all(extends(b, a) for a, b in pairwise(model.prompts))
    assert ['"enum"' in p.last for p in model.prompts] == [False, False, True, False]
    assert "plain words" in model.prompts[1].last


async def test_a_lone_task_may_ask_for_a_structured_reply():
    world = World(moving("north"), tools=game())
    end = await world.say("Move", conversation=None, reply=CHECKED)
    assert (end.result["to"], end.fallback) == ("north", None)


async def test_a_rejected_reply_goes_back_with_the_reason():
    model, tools = moving("south", "north"), game()
    world = await world_with(model, tools, reply=CHECKED, state_argument="state")
    end = await world.say("Move", state={"at": 1})

    assert (end.result, end.fallback) == ({"to": "north", "why": "So."}, None)
    assert model.prompts[1].last == "Rejected: There is no way south. Reply again."
    assert tools.ran[-1] == ("game__check", {"to": "north", "state": {"at": 1}})
    assert model.prompts[0].tools == []
    await world.say("Move")
    assert all(extends(b, a) for a, b in pairwise(model.prompts))
    assert len(model.prompts[2].messages) == len(model.prompts[1].messages) + 2


@pytest.mark.parametrize(("retries", "calls"), [(None, 3), (0, 1), (4, 5)])
async def test_after_its_retries_the_fallback_is_returned_and_marked(retries, calls):
    world = await world_with(model := moving("south"), reply=CHECKED)
    end = await world.say("Move", reply={"retries": retries})

    assert (type(end), end.result, len(model.prompts)) == (TaskCompleted, {"to": "home"}, calls)
    view = TaskView(id="m1")
    for envelope in world.history:
        view = view.after(envelope)
    assert (view.state, view.fallback, view.error_kind) == ("completed", True, "reply_rejected")
    assert view.error.endswith("There is no way south.")
    await world.say("Move")
    assert model.prompts[calls].messages[-2] == {"role": "assistant", "content": '{"to":"home"}'}


async def test_without_a_fallback_the_task_fails():
    world = await world_with(moving("south"), reply=CHECKED | {"fallback": None})
    assert (await world.say("Move")).failure.kind == "reply_rejected"


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (error(401), "request_failed"),
        (Reply("No.", finish_reason="content_filter"), "safety_blocked"),
        ('{"to": 3}', "unparsable"),
    ],
)
async def test_a_providers_error_gives_the_fallback(reply, kind):
    world = await world_with(ScriptedModel().when("", reply, schema="reply"), reply=CHECKED)
    end = await world.say("Move")
    assert (end.result, end.fallback.kind) == ({"to": "home"}, kind)


async def test_a_timeout_gives_the_fallback_and_a_cancel_does_not():
    world = await world_with(model := moving("north"), reply=CHECKED | {"timeout": 5})
    late, cancelled = await world.send("Move", state=BIG), await world.send("Move")
    await world.settle(holding=["calls"])
    await world.deliver(world.log.timers[0])
    await world.settle(holding=["calls"])
    await world.cancel(cancelled)
    await world.settle(holding=["calls"])

    end = world.history.in_task(late).closing
    assert (end.result, end.fallback.kind) == ({"to": "home"}, "timed_out")
    assert isinstance(world.history.in_task(cancelled).closing, TaskCancelled)
    assert (await world.say("Move")).fallback is None
    assert "square29" in model.prompts[-1].text


async def test_a_summary_that_runs_out_of_time_does_not_starve_the_later_turns():
    world = await world_with(moving("north"), reply=CHECKED | {"timeout": 5}, history_messages=4)
    for _ in range(3):
        await world.say("Move")
    await world.send("Move")
    await world.settle(holding=["calls"])
    assert world.history.of(LlmRequested)[-1].action == "summarise"
    await world.deliver(world.log.timers[-1])
    await world.settle(holding=["calls"])

    assert (await world.say("Move")).fallback is None
    assert [request.action for request in world.history.of(LlmRequested)].count("summarise") == 1


def _raise(error):
    raise error


@pytest.mark.parametrize(
    ("verdict", "cause"),
    [
        (lambda: "true", None),
        (lambda: "false", "It is not valid."),
        (lambda: '{"legal": false}', 'The last: {"legal": false}'),
        (lambda: '{"valid": "no"}', "rejected"),
        (lambda: _raise(ToolError("Too far.")), "The last: Too far."),
        (lambda: _raise(NotSent("The server is down.")), "The server is down."),
    ],
)
async def test_only_a_plain_yes_from_the_validator_lets_a_reply_through(verdict, cause):
    world = await world_with(moving("north"), game(verdict), reply=CHECKED)
    fallback = (await world.say("Move")).fallback
    assert fallback is None if cause is None else cause in fallback.message


@pytest.mark.parametrize(
    ("setup", "cause"),
    [
        ({"reply": CHECKED | {"validator": "mail__send"}}, "one tool that is read-only"),
        ({"reply": CHECKED | {"validator": "game__chek"}}, 'Did you mean "game__check"?'),
        ({"reply": CHECKED | {"validator": "game__look"}}, 'needs "state"'),
        ({"reply": CHECKED | {"validator": "jira__get_issue"}}, "no argument for any"),
        ({"reply": CHECKED, "tools": ["chess__*"]}, 'There is no tool "chess__*"'),
    ],
)
async def test_a_tool_that_is_missing_or_could_write_is_named_and_nothing_runs(setup, cause):
    world = World(model := moving("north"), tools=(tools := game()))
    await world.set_up(**setup)
    assert cause in (await world.say("Move")).fallback.message
    assert (list(model.prompts), tools.ran) == ([], [])


async def test_tools_get_the_state_unseen_and_their_calls_stay_in_the_history():
    model = ScriptedModel().when(lambda p: p.last == "A meadow.", {"to": "north"})
    model.when("", call("game__look", state={"made": "up"}))
    world = World(model, tools=(tools := game()))
    await world.set_up(tools=["game__look"], state_argument="state", reply=CHECKED)
    for number in (1, 2):
        assert (await world.say("Move", state={"at": number})).result == {"to": "north"}

    looks = [arguments for name, arguments in tools.ran if name == "game__look"]
    assert looks == [{"state": {"at": 1}}, {"state": {"at": 2}}]
    (offered,) = model.prompts[0].request["tools"]
    assert offered["function"]["parameters"]["properties"] == {}
    assert all(extends(b, a) for a, b in pairwise(model.prompts))
    ids = [m["tool_call_id"] for m in model.prompts[-1].messages if m["role"] == "tool"]
    assert len(set(ids)) == 2


async def test_beside_tools_a_schema_is_enforced_only_once_a_reply_has_missed_it():
    model = moving("north").when("", "North, I think.")
    world = World(model, tools=game())
    await world.set_up(tools=["game__*"], reply={"json_schema": MOVE})
    assert (await world.say("Move")).result["to"] == "north"
    assert [(p.schema, bool(p.tools)) for p in model.prompts] == [(None, True), ("reply", False)]


async def test_a_model_without_native_tools_has_both_tools_and_the_schema():
    def answer(value):
        return {"tool": "final_answer", "arguments": {"text": value}}

    look = {"tool": "game__look", "arguments": {}}
    replies = [look, answer("north"), answer({"to": "north"}), answer("Because.")]
    world = World(model := ScriptedModel().when("", *replies, schema="tool"), None, False, game())
    shape = {"type": "object", "properties": {"to": {"$ref": "#/$defs/to"}}, "$defs": {"to": TEXT}}
    await world.set_up(tools=["game__look"], state_argument="state", reply={"json_schema": shape})

    assert (await world.say("Move", state={})).result == {"to": "north"}
    assert (await world.say("Why?", free_chat=True)).answer == "Because."
    assert extends(model.prompts[-1], model.prompts[1])


async def test_without_native_tools_a_summary_begins_as_the_turns_do_and_can_call_nothing():
    answer = {"tool": "final_answer", "arguments": {"text": "So far."}}
    world = World(model := ScriptedModel().when("", answer, schema="tool"), None, False, game())
    await world.set_up(tools=["game__look"], history_messages=2)
    for _ in range(3):
        await world.say("Go")
    first, _, summary, _ = model.prompts
    assert extends(summary, first)
    assert "game__look" not in json.dumps(summary.request["response_format"])
    assert world.history.one(HistoryCompacted).summary == "So far."


async def test_a_model_that_keeps_repeating_a_call_must_answer_without_tools():
    model = ScriptedModel().when(lambda p: p.tools, call("game__look", state={})).when("", "Grass.")
    world = World(model, tools=game())
    await world.set_up(tools=["game__look"])
    assert (await world.say("Look")).answer == "Grass."
    assert [bool(prompt.tools) for prompt in model.prompts] == [True, True, True, False]


async def test_a_risky_tool_waits_for_leave_and_a_cut_off_call_gets_a_result():
    two = Reply(tool_calls=[ToolUse("mail__send", {"to": to}) for to in "ab"])
    world = World(model := ScriptedModel().when("", two, "Nothing."), tools=(tools := game()))
    await world.set_up(tools=["mail__*"])
    id = await world.send("Mail them")
    await world.settle()
    assert (len(world.waiting), tools.ran) == (1, [])
    await world.cancel(id)
    await world.settle()

    await world.say("What happened?")
    assert_calls_have_results(model.prompts[-1])
    assert len(model.prompts[-1].tool_results) == 2


async def test_a_summary_never_splits_a_call_from_its_result():
    model = ScriptedModel().when(summarises, "So far.")
    model.when(lambda p: p.last == "A meadow.", "Seen.").when("", call("game__look", state={}))
    world = World(model, tools=game())
    for limit in range(1, 10):
        await world.set_up(tools=["game__look"], history_messages=limit)
        for _ in range(3):
            assert (await world.say("Look")).answer == "Seen."
    assert len(world.history.of(HistoryCompacted)) > 9
    for prompt in model.prompts:
        assert_calls_have_results(prompt)


async def test_a_state_that_nearly_fills_the_context_is_not_summarised_away_each_turn():
    world = await world_with(model := ScriptedModel().when("", "Buzz."), context=4000)
    for turn in range(5):
        await world.say("Go", state={"map": "bee " * 3000, "turn": turn})
    assert [extends(b, a) for a, b in pairwise(model.prompts)] == [True] * 4


async def test_an_older_dialect_and_decimal_steps_work_in_a_schema():
    pair = {"type": "array", "items": [TEXT, {"multipleOf": 0.1}]}
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "type": "object"}
    model = ScriptedModel().when("", {"a": ["x", 0.35]}, {"a": ["x", 0.3]}, schema="reply")
    end = await World(model).say("Go", reply={"json_schema": schema | {"properties": {"a": pair}}})
    assert end.result == {"a": ["x", 0.3]}


async def test_a_tool_call_where_there_are_no_tools_is_no_answer():
    world = await world_with(ScriptedModel().when("", call("look"), "Buzz."))
    assert (await world.say("Go")).answer == "Buzz."
    assert world.history.one(LlmRetrying).failure.code == "malformed_call"


async def test_a_state_too_large_for_the_context_fails_one_turn_and_no_other():
    world = await world_with(model := ScriptedModel().when("", "Buzz."), context=1000)
    assert isinstance(await world.say("Go", state={"a": "x " * 9000}), TaskFailed)
    assert (await world.say("Go", state={"b": BIG})).answer == "Buzz."
    assert model.prompts[-1].last.startswith("The state, in full.")


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ({"validator": "game__check"}, "give the schema"),
        ({"json_schema": {"type": "array"}}, '"type" must be "object"'),
        ({"json_schema": {"type": "object", "required": 1}}, "no JSON schema"),
        ({"json_schema": MOVE | {"properties": {"to": {"$ref": "#/to"}}}}, "leads nowhere"),
        ({"json_schema": MOVE | {"properties": {"to": {"pattern": "(?!a)"}}}}, "no look-around"),
        ({"json_schema": MOVE | {"$ref": "#"}}, "without end"),
        ({"json_schema": MOVE | {"properties": {"a": {"$ref": "#/properties/a"}}}}, "without end"),
        ({"json_schema": MOVE | {"$ref": "#/type/x"}}, "leads nowhere"),
        ({"json_schema": MOVE | {"$ref": "#/type"}}, "leads nowhere"),
        ({"json_schema": MOVE | {"$schema": []}}, "must be a URL"),
    ],
)
async def test_a_reply_without_a_usable_schema_is_refused(reply, cause):
    with pytest.raises(Refused, match=cause):
        await World(moving("north")).send("Move", reply=reply)


@settings(max_examples=10)
@given(random=RANDOM)
def test_whatever_the_deliveries_and_crashes_the_model_is_told_the_same(random):
    async def play(disturbed):
        model = ScriptedModel().when(summarises, "So far.")
        model.when("", lambda p: {"to": "north" if "Rejected" in p.last else "up"}, schema="reply")
        world = await world_with(model, reply=CHECKED, history_messages=6)
        ids = [await world.send("Move", state=BIG | {"turn": n}) for n in range(4)]
        await (stir(world, random) if disturbed else world.settle())
        for id in ids:
            assert_all_work_ended(world.history.in_task(id))
        return [request.chat for request in world.history.of(LlmRequested)]

    assert asyncio.run(play(True)) == asyncio.run(play(False))
