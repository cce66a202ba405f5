"""Search by words in real repositories."""

import asyncio
import statistics
import tempfile
import tomllib
from collections import defaultdict
from pathlib import Path

from shunter.base.paths import cache_dir
from shunter.cli.output import show_table
from shunter.config.root import Config
from shunter.executor.knowledge.library import Library
from shunter.search.terms import Terms

from ..sources import archive, unpacked
from .scoring import by_peer, ndcg

TABLES = tomllib.loads(Path(__file__).with_name("queries.toml").read_text("utf-8"))
_PEERS = {"semble, all files": "semble-all", "semble, code files alone": "semble"}


def run() -> None:
    """NDCG@10 of search by words on model-labelled queries about public repositories."""
    scores: dict[str, dict[bool, list[float]]] = defaultdict(lambda: defaultdict(list))
    for name, table in TABLES.items():
        answers = {query: path for path, queries in table["answers"].items() for query in queries}
        with tempfile.TemporaryDirectory() as scratch:
            kept = archive(table["source"], cache_dir() / "search-benchmark" / f"{name}.tar.gz")
            top = unpacked(kept, Path(scratch))
            assert all((top / path).is_file() for path in table["answers"])
            rankings = {"Shunter": asyncio.run(by_words(top, [*answers]))}
            rankings |= {side: by_peer(peer, top, [*answers]) for side, peer in _PEERS.items()}
        for side, own in rankings.items():
            for paths, answer in zip(own, answers.values(), strict=True):
                scores[side][table.get("tuned", False)].append(ndcg(paths, [answer]))
    rows = (
        (side, *(f"{statistics.mean(own[tuned]):.3f}" for tuned in (False, True)))
        for side, own in scores.items()
    )
    counts = {tuned: len(own) for tuned, own in scores["Shunter"].items()}
    show_table(["", f"{counts[False]} UNTUNED", f"{counts[True]} TUNED"], rows)


async def by_words(folder: Path, queries: list[str]) -> list[list[str]]:
    tables = {"knowledge": {"it": {"path": folder}}, "repositories_dir": folder.parent / "kept"}
    source = Library(Config.model_validate(tables)).sources["it"]
    await source.refresh()
    return [[each.path for each in source.index.words.search(Terms.of(q))] for q in queries]
