import argparse
import asyncio
import json
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from tempfile import NamedTemporaryFile

import psutil

from shunter.base.cancellation import stop
from shunter.cli.output import show, show_table
from shunter.local import WORKERS
from shunter.local.folder import Folder

from ..harness import Replicas, shunter
from . import faults
from .checker import PROMISES, broken
from .evidence import Evidence
from .ground import nats_cluster, small_disk
from .outside import PAID_CALL_USD, Outside
from .trial import Target, Trial


async def main(options: argparse.Namespace) -> bool:
    # A fifth of the work is paid, and the budget runs out about halfway through it.
    budget = round(0.02 + options.tasks * PAID_CALL_USD / 10, 2)
    evidence = Evidence(budget_usd=budget, small_log=bool(options.log_mb))
    outside, deck = Outside(evidence), len(faults.KINDS) * faults.PAUSE_SECONDS
    trial = Trial(options.tasks, options.seed, 0.75 * deck, 240, 400 + 2 * options.tasks)
    config = f"takeover_seconds = {faults.TAKEOVER_SECONDS}\n"
    config += f"log_max_gb = {options.log_mb / 1024}\n" if options.log_mb else ""
    async with outside.serving() as tables:
        with ExitStack() as stack:
            disk = stack.enter_context(small_disk(options.disk_mb)) if options.disk_mb else None
            cluster = None
            if options.cluster:
                cluster, url = stack.enter_context(nats_cluster())
                config += f'nats_url = "{url}"\nnats_replicas = 3\n'
            running = stack.enter_context(shunter(config, disk, **tables))
            second, status = stack.enter_context(Replicas(running)), running.status
            second.add(*WORKERS)

            def pids(name: str) -> list[int]:
                nodes = cluster.children if cluster and name == "nats" else []
                return [node.process.pid for node in nodes] or second.pids(name)

            gateways = [str(status.url), second.url_of("gateway")]
            stores = str(status.nats_url), str(status.postgres_url), Folder().path / "repositories"
            hurting = faults.Faults(pids, str(status.redis_url), outside, options.seed, disk)
            began, memory = time.monotonic(), list[float]()
            sampling = asyncio.create_task(_sample_memory(pids, memory))
            target = Target(gateways, running.defaults["admin_token"], *stores)
            await trial.run(target, evidence, hurting.until)
            seconds = time.monotonic() - began
            evidence.llm_faults, evidence.log_faults = hurting.to_llm_workers, hurting.to_the_log
            await stop(sampling)
    _report(evidence, hurting.done, seconds, memory)
    found = broken(evidence)
    for promise in PROMISES:
        show(f"{'BROKEN' if promise in found else 'kept  '}  {promise}")
        for fault in found.get(promise, [])[:10]:
            show(f"        {fault}")
    if found:
        with NamedTemporaryFile("w", prefix="chaos-", suffix=".jsonl", delete=False) as kept:
            kept.writelines(f"{json.dumps(event)}\n" for event in evidence.events.values())
        show(f"\nThe run's events, without prompts, are in {kept.name}.")
    return not found


async def _sample_memory(pids: Callable[[str], list[int]], samples: list[float]) -> None:
    """The RSS of all workers and gateways, in MB."""
    while True:
        with suppress(psutil.Error):
            every = (psutil.Process(pid) for name in WORKERS for pid in pids(name))
            samples.append(sum(each.memory_info().rss for each in every) / 2**20)
        await asyncio.sleep(2)


def _report(
    evidence: Evidence, inflicted: Counter[str], seconds: float, memory: list[float]
) -> None:
    quarters = (memory[len(memory) * n // 4 : len(memory) * (n + 1) // 4] for n in range(4))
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
        ("Outside calls answered", len(evidence.replies)),
        ("Lines of batches", sum(len(ids) for ids, _ in evidence.batches)),
        ("Programs' jobs", len(evidence.jobs)),
        ("Branches", len(evidence.branches)),
        ("Tasks that waited for room", types["task.queued"]),
        ("Most MB in each quarter", " ".join(f"{max(each, default=0):.0f}" for each in quarters)),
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
parser.add_argument("--cluster", action="store_true", help="run on three NATS servers")
parser.add_argument("--log-mb", type=int, help="make the log this small")
parser.add_argument("--disk-mb", type=int, help="use a disk of this size, and fill it; needs root")
arguments = parser.parse_args()
if arguments.tasks < 1:
    parser.error("--tasks must be 1 or more")
sys.exit(0 if asyncio.run(main(arguments)) else 1)
