"""Orders an epic's tickets. The model says what the tracker's states mean; code does the rest."""

from collections import Counter
from graphlib import CycleError, TopologicalSorter

from shunter_schemas import Json

from ..tools import ToolError, builtin


def order_tickets(tickets: list[Json], states: dict[str, list[str]]) -> str:
    meaning = {state.casefold(): means for means, listed in states.items() for state in listed}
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


_NAMES = {"type": "array", "items": {"type": "string"}}
_TICKET = {
    "type": "object",
    "properties": {
        "key": {"type": "string"},
        "state": {"type": "string", "description": "As the tracker names it."},
        "depends_on": _NAMES,
    },
    "required": ["key", "state"],
    "additionalProperties": False,
}
_STATES = {
    "type": "object",
    "description": "The tracker's states, sorted by what they mean.",
    "properties": dict.fromkeys(("open", "in_progress", "done"), _NAMES),
    "additionalProperties": False,
}

ORDER_TICKETS = builtin(
    order_tickets,
    "Put the open tickets in an order that respects their dependencies. List the done ones too.",
    required={"tickets": {"type": "array", "items": _TICKET}, "states": _STATES},
)
