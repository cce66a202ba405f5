"""Scripted models that many tests start from."""

from shunter.testing import ScriptedModel, goals, triage

STEPS = {"steps": ["Look", "Report"]}


def simple(*replies):
    """Takes everything for a simple query."""
    return ScriptedModel().when("", triage("simple_query"), schema="triage").when("", *replies)


def direct():
    return ScriptedModel().when("", triage("direct_command"), schema="triage")


def planned(**graph):
    """Plans these goals and writes the final answer. The test adds what each goal does."""
    return (
        ScriptedModel()
        .when("", triage("complex_task"), schema="triage")
        .when("", goals(**graph), schema="decompose")
        .when("", STEPS, schema="plan")
        .when("## Outcomes", "The final answer.")
    )


def in_goal(id):
    """A condition: the prompt is that of this goal."""
    return f"## Your goal\nGoal {id}"
