"""Checks that a model's goals form a graph that can be run."""

from collections import Counter
from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter

from shunter_schemas import Goal

JOIN = "one-branch"
"""The id of the goal that Shunter adds to join the branches of the others."""


def problems_with(goals: Sequence[Goal], max_goals: int) -> list[str]:
    """The graph's errors, in words that tell the model how to fix them."""
    if not goals:
        return ["There are no goals. Give at least one."]
    if len(goals) > max_goals:
        return [f"There are too many goals: {len(goals)}. Give at most {max_goals}."]

    ids = Counter(goal.id for goal in goals)
    problems = [f'The id "{id}" is repeated. Use it once.' for id, n in ids.items() if n > 1]
    problems += [f'The id "{id}" is reserved. Use another.' for id in ids if id == JOIN]
    problems += [f'Goal "{goal.id}" has no title.' for goal in goals if not goal.title.strip()]
    problems += [
        f'Goal "{goal.id}" depends on the unknown goal "{needed}".'
        for goal in goals
        for needed in goal.depends_on
        if needed not in ids
    ]
    try:
        TopologicalSorter({goal.id: goal.depends_on for goal in goals}).prepare()
    except CycleError as cycle:
        problems.append(f"The dependencies form a cycle: {' -> '.join(cycle.args[1])}.")
    return problems
