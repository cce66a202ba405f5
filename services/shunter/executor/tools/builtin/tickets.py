"""Orders an epic's tickets. The model says what the tracker's states mean; code does the rest."""

from collections import Counter
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, NotRequired, cast

from pydantic import Field
from typing_extensions import TypedDict

from ..base import ToolError
from ..function_tools import Tools

TICKET_TOOLS = Tools()


class Ticket(TypedDict):
    key: str
    state: Annotated[str, Field(description="As the tracker names it.")]
    depends_on: NotRequired[list[str]]


class States(TypedDict, total=False):
    """The tracker's states, sorted by what they mean."""

    open: list[str]
    in_progress: list[str]
    done: list[str]


@TICKET_TOOLS.add()
def order_tickets(tickets: list[Ticket], states: States) -> str:
    """Put the open tickets in an order that respects their dependencies. List the done ones too."""
    by_meaning = cast(dict[str, list[str]], states)
    meaning = {state.casefold(): means for means, listed in by_meaning.items() for state in listed}
    if repeated := [key for key, n in Counter(t["key"] for t in tickets).items() if n > 1]:
        raise ToolError(f"List each ticket once: {', '.join(repeated)}.")
    if unmapped := {t["state"] for t in tickets if t["state"].casefold() not in meaning}:
        raise ToolError(f"Say in `states` what these mean: {', '.join(sorted(unmapped))}.")
    state_of = {ticket["key"]: meaning[ticket["state"].casefold()] for ticket in tickets}
    needs = {
        ticket["key"]: [key for key in ticket.get("depends_on", []) if state_of.get(key) != "done"]
        for ticket in tickets
        if state_of[ticket["key"]] != "done"
    }
    sorter = TopologicalSorter({key: set(needed) & set(needs) for key, needed in needs.items()})
    try:
        sorter.prepare()
    except CycleError as cycle:
        return f"No order is possible, as these wait for each other: {' -> '.join(cycle.args[1])}."
    position, order = {key: n for n, key in enumerate(needs)}, []
    while ready := sorter.get_ready():
        order += sorted(ready, key=lambda key: (state_of[key] != "in_progress", position[key]))
        sorter.done(*ready)

    def line(number: int, key: str) -> str:
        waits = (k if k in state_of else f"{k} (not in the list)" for k in needs[key])
        after = f"after {', '.join(waits)}" if needs[key] else "ready"
        return f"{number}. {key} ({state_of[key]}): {after}"

    return "\n".join(line(*each) for each in enumerate(order, start=1)) or "No ticket is open."
