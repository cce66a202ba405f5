"""Search by words and by meaning: its quality on Cranfield, and its speed in a large folder."""

import asyncio
import os
import random
import re
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import nats
import numpy as np
import psutil

from shunter.bus import connection
from shunter.bus.log import Log
from shunter.bus.subjects import LaneId
from shunter.calling.link import open_link
from shunter.cli.output import show_table
from shunter.config.root import Config
from shunter.executor.knowledge import vectors
from shunter.executor.knowledge.embedding import Embedding
from shunter.executor.knowledge.library import Library
from shunter.executor.knowledge.meaning import Meaning
from shunter.executor.knowledge.models import Asker, SearchModels
from shunter.executor.tools.base import Caller
from shunter.local.folder import Running
from shunter.search.terms import Terms
from shunter.stores.database import Database

from ..harness import client_of, say, shunter
from ..real_ollama import EMBEDDER, real_ollama
from .scoring import by_peer, ndcg

_CALLER = Caller(LaneId("default", "bench", "goal"), None, None)
_PASSAGES, _PER_FILE, _DIMENSIONS, _SEARCHES = 100_000, 20, 384, 50


def _cranfield() -> tuple[dict[str, str], list[str], list[set[str]]]:
    """The abstracts by their files' names, the queries, and the relevant files of each."""
    if not (place := os.environ.get("BENCH_CRANFIELD")):
        raise SystemExit("Set BENCH_CRANFIELD to a clone of oussbenk/cranfield-trec-dataset.")
    every = Path(place, "cran.all.1400.xml").read_text()
    found = re.findall(r"(?s)<docno>(\d+)<.*?<text>(.*?)</text>", every)
    queries = re.findall(r"(?s)<title>(.*?)<", Path(place, "cran.qry.xml").read_text())
    relevant = defaultdict(set)
    for line in Path(place, "cranqrel.trec.txt").read_text().splitlines():
        query, _, document, grade = line.split()
        if int(grade) > 0:
            relevant[int(query)].add(f"{document}.txt")
    texts = {f"{number}.txt": text for number, text in found}
    return texts, [" ".join(q.split()) for q in queries], [relevant[n] for n in sorted(relevant)]


def _config(url: str) -> str:
    return (
        f'embedding_model = "{EMBEDDER.name}"\n[gpus.main]\nvram_gb = 2\n'
        f'[servers.box]\nkind = "ollama"\nurl = "{url}"\ngpu = "main"\n'
    )


@asynccontextmanager
async def _library(running: Running, folder: Path) -> AsyncIterator[tuple[Library, SearchModels]]:
    """An executor's own, in this process."""
    config = Config.model_validate(
        {
            "nats_url": running.status.nats_url,
            "knowledge": {"it": {"path": folder}},
            "repositories_dir": folder.parent / "kept",
        }
    ).model_copy(update={"embedding_model": EMBEDDER.name})
    nc = await nats.connect(**connection.options(config, "bench"))
    database = Database(str(running.status.postgres_url), vectors.MIGRATIONS)
    try:
        models = SearchModels(await open_link(log := Log(nc, config, "bench"), config))
        embedding = Embedding(config, models, vectors.Vectors(database))
        library = Library(config, Meaning(log, config, models), embedding)
        await library.sources["it"].refresh()
        yield library, models
    finally:
        await database.close()
        await nc.close()


def quality() -> None:
    """nDCG@10 on Cranfield's 225 queries and 1,400 abstracts, with MiniLM on Ollama."""
    texts, queries, relevant = _cranfield()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "abstracts")).mkdir()
        for name, text in texts.items():
            (folder / name).write_text(text)
        rankings = {"bm25s": by_peer("bm25s", folder, queries)}
        knowledge = {"it": {"path": str(folder)}}
        with real_ollama(EMBEDDER) as url, shunter(_config(url), knowledge=knowledge) as running:
            with client_of(running) as client:
                while (own := client.knowledge()[0]).passages_to_embed or not own.passages:
                    say(f"{own.passages_to_embed} passages to go. {' '.join(own.problems)}")
                    time.sleep(10)
            rankings |= asyncio.run(_rankings(running, folder, texts, queries))
    means = {side: statistics.mean(map(ndcg, own, relevant)) for side, own in rankings.items()}
    show_table(["", "NDCG@10"], ((side, f"{mean:.3f}") for side, mean in means.items()))


async def _rankings(
    running: Running, folder: Path, texts: dict[str, str], queries: list[str]
) -> dict[str, list[list[str]]]:
    async with _library(running, folder) as (library, models):

        async def embedded(some: list[str]) -> np.ndarray:
            asker, batches = Asker("default"), (some[n : n + 16] for n in range(0, len(some), 16))
            return np.vstack([await models.embed(EMBEDDER.name, asker, each) for each in batches])

        names = [name for name, text in texts.items() if text.strip()]
        cosines = await embedded(queries) @ (await embedded([texts[n] for n in names])).T
        words = library.sources["it"].index.words
        both = [(await library.search(_CALLER, library.sources, q)).hits for q in queries]
        return {
            "MiniLM alone": [[names[n] for n in np.argsort(-row)[:10]] for row in cosines],
            "Shunter, by words": [[p.path for p in words.search(Terms.of(q))] for q in queries],
            "Shunter, by both": [[hit.passage.path for hit in hits] for hits in both],
        }


def size() -> None:
    """A search in 100,000 passages, and indexing again after one file has changed."""
    texts, queries, _ = _cranfield()
    sentences, dice = " ".join(" ".join(texts.values()).split()).split(" . "), random.Random(1)

    def section(number: int) -> str:
        return f"# Part {number}\n{'. '.join(dice.sample(sentences, 8))[:900]}\n\n"

    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "reports")).mkdir()
        for number in range(_PASSAGES // _PER_FILE):
            (folder / f"{number}.md").write_text("".join(map(section, range(_PER_FILE))))
        with real_ollama(EMBEDDER) as url, shunter(_config(url)) as running:
            show_table(["", ""], asyncio.run(_timings(running, folder, queries)).items())


async def _timings(running: Running, folder: Path, queries: list[str]) -> dict[str, str]:
    """The stored vectors are random, as the model would take hours. The queries' are real."""
    memory, began = psutil.Process().memory_info().rss, time.perf_counter()
    async with _library(running, folder) as (library, _):
        source = library.sources["it"]
        figures = {
            "Passages": f"{source.index.counts()[1]:,}",
            "Indexing all words": f"{time.perf_counter() - began:.1f} s",
            "Memory": f"{(psutil.Process().memory_info().rss - memory) >> 20} MB",
        }
        database = Database(str(running.status.postgres_url), vectors.MIGRATIONS)
        store, collection = vectors.Vectors(database), vectors.collection_of("it", EMBEDDER.name)
        keys, dice = sorted(source.index.keys()), np.random.default_rng(1)
        for start in range(0, len(keys), 2000):
            some = keys[start : start + 2000]
            rows = dice.standard_normal((len(some), _DIMENSIONS), np.float32)
            await store.add(collection, dict(zip(some, rows, strict=True)))

        async def searches() -> str:
            await source.refresh()
            seconds = []
            for query in queries[:_SEARCHES]:
                began = time.perf_counter()
                assert (await library.search(_CALLER, library.sources, query)).hits
                seconds.append(time.perf_counter() - began)
            median, high = statistics.median(seconds), statistics.quantiles(seconds, n=20)[-1]
            return f"{median * 1000:.0f} ms, and {high * 1000:.0f} ms at the 95th percentile"

        figures["A search, with the model's call"] = await searches()
        figures["A search, without it"] = await searches()  # The queries' vectors are remembered.
        library.meaning = None
        figures["A search by words alone"] = await searches()
        with (folder / "7.md").open("a") as file:
            file.write("# Late\nA new section.\n")
        began = time.perf_counter()
        await source.refresh()
        missing = source.index.keys() - await store.keys(collection)
        figures["Indexing again"] = f"{time.perf_counter() - began:.2f} s, {len(missing)} to embed"
        await database.close()
        return figures
