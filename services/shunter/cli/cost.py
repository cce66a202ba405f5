"""`shunter cost`"""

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
    show_fields(
        month=costs.month,
        budget=dollars(costs.budget_usd),
        spent=dollars(costs.spent_usd) + estimated,
        reserved=dollars(costs.reserved_usd),
        remaining=dollars(costs.remaining_usd),
    )
    for name in ("model", "agent", "project", "task"):
        if items := getattr(costs, f"by_{name}"):
            show("")
            rows = ((item.name, item.calls, dollars(item.cost_usd)) for item in items[:20])
            show_table([name.upper(), "CALLS", "COST"], rows)
    if costs.by_caller:
        show("")
        use = (
            (
                *(u.client, u.caller, u.calls, u.prompt_tokens, u.completion_tokens),
                *(round(u.gpu_seconds, 1), dollars(u.cost_usd)),
            )
            for u in costs.by_caller[:20]
        )
        show_table(["CLIENT", "CALLER", "CALLS", "IN", "OUT", "GPU S", "COST"], use)
