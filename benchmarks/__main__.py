import argparse
import os
import platform

from . import (
    against_peers,
    agent,
    approvals,
    batches,
    commands,
    conversation,
    day,
    http_client,
    load,
    memory,
    no_worse,
    outside_calls,
    page,
    reference,
    released,
    sharing,
    start,
    swaps,
)
from .search import code, documents

BENCHMARKS = {
    "swaps": swaps.run,
    "agents": sharing.agents,
    "autocomplete": sharing.autocomplete,
    "no-worse": no_worse.run,
    "batch-order": batches.order,
    "batch-chat": batches.chat,
    "batch-size": batches.size,
    "day": day.run,
    "memory": memory.run,
    "agent": agent.run,
    "search-code": code.run,
    "search-prose": documents.quality,
    "search-size": documents.size,
    "commands": commands.run,
    "reference": reference.run,
    "peers": against_peers.run,
    "proxy": outside_calls.proxy,
    "storage": outside_calls.storage,
    "released": released.run,
    "first-token": load.first_token,
    "http-client": http_client.run,
    "replicas": load.replicas,
    "readers": load.readers,
    "growth": load.growth,
    "approvals": approvals.run,
    "conversation": conversation.run,
    "turns": conversation.long,
    "page": page.run,
    "takeover": start.takeover,
    "up": start.up,
    "help": start.help_time,
}

parser = argparse.ArgumentParser(
    prog="scripts/bench",
    epilog="\n".join(f"{name:<13} {run.__doc__}" for name, run in BENCHMARKS.items()),
    formatter_class=argparse.RawDescriptionHelpFormatter,
)
parser.add_argument("names", nargs="*", metavar="NAME", help="which to run; by default all")
names = parser.parse_args().names or list(BENCHMARKS)
if unknown := [name for name in names if name not in BENCHMARKS]:
    parser.error(f"there is no benchmark {unknown[0]}; choose from {', '.join(BENCHMARKS)}")

print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
for name in names:
    print(f"\n## {name}: {BENCHMARKS[name].__doc__}\n", flush=True)
    BENCHMARKS[name]()
