"""`shunter cost`"""

from datetime import UTC, datetime
from typing import Annotated

import typer

from shunter.view.text import dollars

from . import session
from .output import AsJson, show, show_fields, show_table


def cost(
    month: Annotated[str | None, typer.Option(help="As in 2026-01. [default: this one]")] = None,
    as_json: AsJson = False,
) -> None:
    """Show a month's budget and spending, by model, agent, project, task and caller."""
    with session.client(read_only=True) as client:
        costs = client.costs(month)
    if as_json:
        print(costs.model_dump_json())
        return
    estimated = f" ({dollars(costs.estimated_usd)} of it estimated)" if costs.estimated_usd else ""
    sums = {"budget": costs.budget_usd, "reserved": costs.reserved_usd}
    sums |= {"remaining": costs.remaining_usd}
    is_past = costs.month < f"{datetime.now(UTC):%Y-%m}"  # Its budget is not on record.
    present = {name: dollars(amount) for name, amount in sums.items() if not is_past}
    show_fields(month=costs.month, spent=dollars(costs.spent_usd) + estimated, **present)
    for name in ("model", "agent", "project", "task"):
        if items := getattr(costs, f"by_{name}"):
            show("")
            rows = ((item.name, item.calls, dollars(item.cost_usd)) for item in items)
            show_table([name.upper(), "CALLS", "COST"], rows)
    if costs.by_caller:
        show("")
        use = (
            (
                *(u.client, u.caller, u.calls, u.prompt_tokens, u.completion_tokens),
                *(round(u.gpu_seconds, 1), dollars(u.cost_usd)),
            )
            for u in costs.by_caller
        )
        show_table(["CLIENT", "CALLER", "CALLS", "IN", "OUT", "GPU S", "COST"], use)
