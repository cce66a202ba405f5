"""Keeps the vectors of the sources' passages up to date, as background work."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

import structlog

from shunter.base.cancellation import stopping
from shunter.bus.queries import Unavailable
from shunter.config.root import Config
from shunter.search.passages import Passage

from .meaning import TEXTS_AT_ONCE
from .models import Asker, ModelUnusable, SearchModels, Vector
from .source import Source
from .vectors import Vectors, collection_of

_CALLS_AT_ONCE = 2
"""One waits while the other runs, so the queue sees that the embedder is still wanted."""
_FIRST_PAUSE, _LONGEST_PAUSE = 1, 300

logger = structlog.get_logger()


class Embedding:
    def __init__(self, config: Config, models: SearchModels, vectors: Vectors) -> None:
        self._tables = config.knowledge
        self._model = str(config.embedding_model)
        self._models = models
        self._vectors = vectors
        self._problems: dict[str, str] = {}

    async def nearest(self, source: Source, query: Vector) -> dict[Passage, float]:
        """None is near while PostgreSQL is down."""
        with suppress(Unavailable):
            cosines = await self._vectors.nearest(self._collection(source), query)
            passages = await asyncio.to_thread(source.index.words.with_keys, cosines)
            return {passage: cosines[passage.key] for passage in passages}
        return {}

    async def progress(self, source: Source) -> tuple[int, str | None]:
        """How many of its passages have no vector yet, and what holds them up."""
        wanted = await asyncio.to_thread(source.index.keys)
        try:
            missing = len(wanted - await self._vectors.keys(self._collection(source)))
            await self._check(source)
        except (ModelUnusable, Unavailable) as error:
            return len(wanted), str(error)
        return missing, self._problems.get(source.name) if missing else None

    async def keep_up(self, sources: Mapping[str, Source]) -> None:
        """Run until cancelled. One replica at a time does."""
        async with asyncio.TaskGroup() as jobs:
            for source in sources.values():
                jobs.create_task(self._follow(source))

    async def _follow(self, source: Source) -> None:
        pause = _FIRST_PAUSE
        while not stopping():
            await asyncio.shield(source.refresh())
            source.has_changed.clear()
            try:
                await self._catch_up(source)
                self._problems.pop(source.name, None)
                pause = _FIRST_PAUSE
                await source.has_changed.wait()
            except* (ModelUnusable, Unavailable) as errors:
                self._problems[source.name] = problem = str(errors.exceptions[0])
                logger.warning("knowledge.not_embedded", source=source.name, error=problem)
                await asyncio.sleep(pause)
                pause = min(pause * 2, _LONGEST_PAUSE)

    async def _catch_up(self, source: Source) -> None:
        collection = self._collection(source)
        await self._vectors.keep_only(collection_of(name, self._model) for name in self._tables)
        wanted = await asyncio.to_thread(source.index.keys)
        stored = await self._vectors.keys(collection)
        if source.problem is None and stored - wanted:  # A folder that is away will be back.
            await self._vectors.remove(collection, stored - wanted)
        missing = sorted(wanted - stored)

        async def embed_the_rest() -> None:
            while missing:
                keys, missing[-TEXTS_AT_ONCE:] = missing[-TEXTS_AT_ONCE:], []
                await self._embed(source, keys)

        async with asyncio.TaskGroup() as calls:
            for _ in range(_CALLS_AT_ONCE):
                calls.create_task(embed_the_rest())

    async def _embed(self, source: Source, keys: list[str]) -> None:
        texts = {each.key: each.with_heading for each in source.index.words.with_keys(keys)}
        if texts:
            await self._check(source)
            made = await self._models.embed(self._model, self._askers(source)[0], [*texts.values()])
            await self._vectors.add(self._collection(source), dict(zip(texts, made, strict=True)))

    async def _check(self, source: Source) -> None:
        for asker in self._askers(source):
            await self._models.check(self._model, asker)

    def _askers(self, source: Source) -> list[Asker]:
        """All whose text it is. The calls are booked to the first."""
        table = self._tables[source.name]
        projects = table.projects or (None,)
        return [Asker(client, project) for client in table.clients for project in projects]

    def _collection(self, source: Source) -> int:
        return collection_of(source.name, self._model)
