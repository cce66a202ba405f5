import argparse
import asyncio
import sys
import time
from collections import Counter
from contextlib import ExitStack

from shunter.cli.output import show, show_table
from shunter.local import WORKERS

from ..harness import Replicas, shunter
from . import faults
from .checker import PROMISES, broken
from .evidence import Evidence
from .outside import PAID_CALL_USD, Outside
from .trial import Target, Trial


async def main(tasks: int, seed: int) -> bool:
    # A quarter of the tasks are paid, and the budget runs out about halfway through them.
    evidence = Evidence(budget_usd=round(0.02 + tasks * PAID_CALL_USD / 8, 2))
    outside, deck = Outside(evidence), len(faults.KINDS) * faults.PAUSE_SECONDS
    trial = Trial(tasks, seed, 0.75 * deck, settle_seconds=180, most_seconds=300 + 2 * tasks)
    async with outside.serving() as tables:
        with ExitStack() as stack:
            running = stack.enter_context(
                shunter(f"takeover_seconds = {faults.TAKEOVER_SECONDS}", **tables)
            )
            second, status = stack.enter_context(Replicas(running)), running.status
            second.add(*WORKERS)
            gateways = [str(status.url), second.url_of("gateway")]
            servers = str(status.nats_url), str(status.postgres_url)
            hurting = faults.Faults(second.pids, str(status.redis_url), outside, seed)
            began = time.monotonic()
            target = Target(gateways, running.defaults["admin_token"], *servers)
            await trial.run(target, evidence, hurting.until)
            seconds = time.monotonic() - began
    _report(evidence, hurting.done, seconds)
    found = broken(evidence)
    for promise in PROMISES:
        show(f"{'BROKEN' if promise in found else 'kept  '}  {promise}")
        for fault in found.get(promise, [])[:10]:
            show(f"        {fault}")
    return not found


def _report(evidence: Evidence, inflicted: Counter[str], seconds: float) -> None:
    types = Counter(event["type"] for event in evidence.events.values())
    asked = Counter(event["data"]["action_type"] for event in evidence.of("approval.requested"))
    failed_attempts = (event["data"]["failure"] for event in evidence.of("llm.retrying"))
    endings = (event["data"]["failure"]["kind"] for event in evidence.of("task.failed"))
    rows: list[tuple[str, object]] = [
        ("Seconds", round(seconds)),
        *((f"Fault: {kind}", count) for kind, count in sorted(inflicted.items())),
        *(
            (f"Tasks {end}", types[f"task.{end}"])
            for end in ("submitted", "completed", "cancelled")
        ),
        *((f"Tasks failed: {kind}", count) for kind, count in Counter(endings).items()),
        ("Lasting events", len(evidence.events)),
        ("Model attempts", types["llm.started"]),
        *(
            (f"… retried: {k}", n)
            for k, n in Counter(s["code"] or s["kind"] for s in failed_attempts).items()
        ),
        *((f"Approvals: {kind}", count) for kind, count in asked.items()),
        ("Effects", len(evidence.effects)),
        ("Dollars spent", f"{sum(row['usd'] for row in evidence.ledger):.3f}"),
        ("SSE readers", len(evidence.readers)),
    ]
    show_table(["", "COUNT"], rows)
    show("")


parser = argparse.ArgumentParser(
    prog="scripts/chaos", description="Exits with 1 on a broken promise."
)
parser.add_argument("--tasks", type=int, default=1000)
parser.add_argument("--seed", type=int, default=1, help="decides the tasks, answers and faults")
arguments = parser.parse_args()
if arguments.tasks < 1:
    parser.error("--tasks must be 1 or more")
sys.exit(0 if asyncio.run(main(arguments.tasks, arguments.seed)) else 1)
