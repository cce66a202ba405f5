"""Scripted models that many tests start from."""

from shunter.testing import ScriptedModel, call, goals, triage

STEPS = {"steps": ["Look", "Report"]}


def simple(*replies):
    """Takes everything for a simple query."""
    return ScriptedModel().when("", triage("simple_query"), schema="triage").when("", *replies)


SUMMARISE = "summarise all of the above"


def summarises(prompt):
    return SUMMARISE in prompt.last


def echo(summary="The summary."):
    """Takes everything for a simple query, and repeats its start."""
    model = ScriptedModel().when("", triage("simple_query"), schema="triage")
    return model.when(summarises, summary).when("", lambda prompt: f"Re: {prompt.last[:20]}")


def told(prompt):
    """All but the system message."""
    return [message["content"] for message in prompt.messages[1:]]


def extends(later, earlier):
    """Whether a server that has cached one prompt has all of it for the other."""
    same_tools = later.request.get("tools") == earlier.request.get("tools")
    return same_tools and later.messages[: len(earlier.messages)] == earlier.messages


def assert_calls_have_results(prompt):
    """What every provider insists on."""
    owed = []
    for message in prompt.messages:
        if message["role"] == "tool":
            assert message["tool_call_id"] == owed.pop(0)
        else:
            assert not owed
            owed = [call["id"] for call in message.get("tool_calls", ())]
    assert not owed


def direct():
    return ScriptedModel().when("", triage("direct_command"), schema="triage")


NEEDS_APPROVAL, NEEDS_AN_ANSWER, ANSWER = "Remind me yearly", "Paint the hive", "It excludes."


def errands(model=None):
    """Answers at once, unless the task is one of the two above. The rules of `model` come first."""
    return (
        (model or direct())
        .when(lambda prompt: prompt.tool_results, lambda prompt: f"Done. {prompt.last}")
        .when(NEEDS_APPROVAL, call("schedule_task", text="Look at the hive.", cron="0 9 1 1 *"))
        .when(NEEDS_AN_ANSWER, call("ask_user", question="Which colour?"))
        .when("", ANSWER)
    )


def planned(**graph):
    """Plans these goals and writes the final answer. The test adds what each goal does."""
    return (
        ScriptedModel()
        .when("", triage("complex_task"), schema="triage")
        .when("", goals(**graph), schema="decompose")
        .when("", STEPS, schema="plan")
        .when("## Outcomes", "The final answer.")
    )


def one_goal(**fields):
    """Plans one goal, `a`, with these fields."""
    goal = {"id": "a", "title": "Goal a", "depends_on": [], "complexity": "simple", **fields}
    return (
        ScriptedModel()
        .when("", triage("complex_task"), schema="triage")
        .when("", {"goals": [goal]}, schema="decompose")
        .when("", STEPS, schema="plan")
        .when("## Outcomes", "The final answer.")
    )


def doing(*calls):
    """Takes everything for one goal, makes these calls in turn, and reports the last result."""

    def reply(prompt):
        turn = sum(message["role"] == "assistant" for message in prompt.messages)
        if turn >= len(calls):
            return prompt.last
        return calls[turn](prompt) if callable(calls[turn]) else calls[turn]

    return one_goal().when("", reply)


def results(model):
    """What the tools gave, as the model last saw it."""
    return next(prompt.tool_results for prompt in reversed(model.prompts) if prompt.tool_results)


def in_goal(id):
    """A condition: the prompt is that of this goal."""
    return f"## Your goal\nGoal {id}"
