"""`shunter eval`"""

import json
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shunter.base.errors import SetupError
from shunter.base.paths import config_file
from shunter.view.text import dollars

from . import session
from .output import AsJson, say, show_items, show_table

if TYPE_CHECKING:
    from shunter.replay.golden import Result


def evaluate(
    file: Annotated[Path, typer.Argument(help="The golden tasks, in TOML.")],
    config: Annotated[
        list[Path] | None, typer.Option(help="A config to try. Give it twice to compare two.")
    ] = None,
    budget: Annotated[
        float, typer.Option(min=0, max=1e9, help="Dollars that each config may spend in the cloud.")
    ] = 0,
    as_json: AsJson = False,
) -> None:
    """Run golden tasks, declining every risky action. Exits with 1 unless all pass."""
    from shunter.client import ShunterError
    from shunter.local import evaluation
    from shunter.replay.golden import read_goldens

    from .progress import Progress

    goldens, runs = read_goldens(file), []
    configs: Sequence[Path | None] = config or [None]
    for path in configs:
        evaluation.check(path, goldens)
    session.interrupt_on_signals()
    for path in configs:
        name, results = str(path or config_file()), []
        try:
            for result in evaluation.evaluate(
                path,
                goldens,
                Decimal(str(budget)),
                session.terminal(),
                Progress(show_answer=False).on,
            ):
                say(f"{name}: {result.name}: {' '.join(result.misses) or 'passed'}")
                results.append(result)
        except ShunterError as error:
            raise SetupError(str(error)) from None
        runs.append((name, results))
    if as_json:
        show_items(
            json.dumps({"config": name, "results": [r.model_dump(mode="json") for r in results]})
            for name, results in runs
        )
    else:
        _show(runs)
    raise typer.Exit(0 if all(result.passed for _, results in runs for result in results) else 1)


def _show(runs: list[tuple[str, list["Result"]]]) -> None:
    header = ["TASK", *(cell for name, _ in runs for cell in (name, "SECONDS", "COST"))]
    rows = [
        [same[0].name, *(cell for result in same for cell in _cells(_verdict(result), [result]))]
        for same in zip(*(results for _, results in runs), strict=True)
    ]
    totals = (
        _cells(f"{sum(result.passed for result in results)} of {len(results)}", results)
        for _, results in runs
    )
    show_table(header, [*rows, ["All", *(cell for cells in totals for cell in cells)]])


def _verdict(result: "Result") -> str:
    return "passed" if result.passed else "FAILED"


def _cells(verdict: str, results: list["Result"]) -> tuple[str, str, str]:
    costs = [result.cost_usd for result in results]
    cost = None if None in costs else sum(filter(None, costs), Decimal(0))
    return verdict, f"{sum(result.seconds for result in results):.1f}", dollars(cost)
