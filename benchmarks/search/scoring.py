"""Scores rankings, and has the peers make theirs."""

import json
import math
import subprocess
from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path

from ..against_peers import environment
from ..harness import ROOT


def ndcg(paths: Sequence[str], relevant: Collection[str]) -> float:
    """Of the first ten results. A file counts once, at its first."""
    ranks = [paths.index(path) for path in relevant if path in paths[:10]]
    best = range(min(len(relevant), 10))
    return sum(1 / math.log2(2 + r) for r in ranks) / sum(1 / math.log2(2 + r) for r in best)


def by_peer(peer: str, folder: Path, queries: Sequence[str]) -> list[list[str]]:
    done = subprocess.run(
        [_python(), "-P", ROOT / "benchmarks" / "peers" / "searchers.py"],
        input=json.dumps([peer, str(folder), queries]).encode(),
        stdout=subprocess.PIPE,
        env={"HOME": str(folder.parent), "HF_HUB_OFFLINE": "1", "DO_NOT_TRACK": "1"},
        check=True,
    )
    rankings: list[list[str]] = json.loads(done.stdout)
    return rankings


@cache
def _python() -> Path:
    return environment("search-peers")
