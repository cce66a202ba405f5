"""Ranks by meaning for a task, as far as that is allowed and costs no needless swap."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import TypeVar

import structlog
from cachetools import LRUCache

from shunter.bus.log import Log
from shunter.bus.queries import Unavailable
from shunter.config.root import Config
from shunter.search.passages import LONGEST, key_of
from shunter.stores.task_callers import TaskCallers

from ..tools.base import Caller
from .models import Asker, ModelUnusable, SearchModels, Vector

T = TypeVar("T")

TEXTS_AT_ONCE = 16
_REMEMBERED_VECTORS = 10_000
_PATIENCE, _PATIENCE_IN_NEED = 3, 60

logger = structlog.get_logger()


class Meaning:
    """A method gives nothing if its model is not set, can't be used, or takes too long.

    A search is `in_need` if words have found nothing good. Only then may it cause a swap.
    """

    def __init__(self, log: Log, config: Config, models: SearchModels) -> None:
        self._tasks = TaskCallers(log)
        self._embedder, self._reranker = config.embedding_model, config.rerank_model
        self._models = models
        self._vectors = LRUCache[tuple[str, str], Vector](_REMEMBERED_VECTORS)
        self._problems: dict[tuple[str, str], str] = {}

    def problems(self, client: str) -> list[str]:
        return [problem for (whose, _), problem in self._problems.items() if whose == client]

    async def vector_of(self, caller: Caller, query: str, *, in_need: bool) -> Vector | None:
        vectors = await self._vectors_of(caller, [query], in_need)
        return vectors[0] if vectors else None

    async def ranked(
        self, caller: Caller, texts: Mapping[T, str], query: str, *, in_need: bool
    ) -> dict[T, float]:
        """The cosines of a few texts, such as memories, whose vectors are kept in memory."""
        vectors = await self._vectors_of(caller, [query, *texts.values()], in_need) if texts else []
        if not vectors:
            return {}
        return {item: float(own @ vectors[0]) for item, own in zip(texts, vectors[1:], strict=True)}

    async def reranked(self, caller: Caller, texts: Mapping[T, str], query: str) -> dict[T, float]:
        if self._reranker and len(texts) > 1:
            async with self._if_possible(self._reranker, caller, _PATIENCE_IN_NEED):
                if not await self._models.needs_a_swap(self._reranker, caller.client):
                    asker, given = await self._asker(caller), list(texts.values())
                    scores = await self._models.rerank(self._reranker, asker, query, given)
                    return dict(zip(texts, scores, strict=True))
        return {}

    async def _vectors_of(self, caller: Caller, texts: list[str], in_need: bool) -> list[Vector]:
        """Those that were made before the time ran out are there for the next search."""
        if not (name := self._embedder):
            return []
        keys = [(caller.client, key_of(text)) for text in texts]
        found = {key: self._vectors[key] for key in keys if key in self._vectors}
        missing = [
            (k, text[:LONGEST]) for k, text in zip(keys, texts, strict=True) if k not in found
        ]
        async with self._if_possible(name, caller, _PATIENCE_IN_NEED if in_need else _PATIENCE):
            if missing and not in_need and await self._models.needs_a_swap(name, caller.client):
                return []
            for start in range(0, len(missing), TEXTS_AT_ONCE):
                some = dict(missing[start : start + TEXTS_AT_ONCE])
                made = await self._models.embed(name, await self._asker(caller), [*some.values()])
                for key, vector in zip(some, made, strict=True):
                    found[key] = self._vectors[key] = vector
            return [found[key] for key in keys]
        return []

    async def _asker(self, caller: Caller) -> Asker:
        origin, priority, _ = await self._tasks.facts(caller.lane)
        may_pay = origin.max_cost_usd is None
        return Asker(caller.client, caller.project, priority, origin.caller, may_pay)

    @asynccontextmanager
    async def _if_possible(self, model: str, caller: Caller, seconds: float) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(seconds):
                yield
        except (ModelUnusable, Unavailable, TimeoutError) as error:
            cause = str(error) or f"It has taken over {seconds} s."
            logger.warning("search.without_model", model=model, error=cause)
            self._problems[caller.client, model] = (
                f'The last search went without "{model}". {cause}'
            )
        else:
            self._problems.pop((caller.client, model), None)
