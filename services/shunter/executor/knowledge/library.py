"""The sources that an executor knows, and a search of several."""

import asyncio
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from shunter.base.cancellation import stopping
from shunter.config.root import Config
from shunter.repository.git import GitError
from shunter.repository.mirror import Mirror, repositories_dir
from shunter.search.passages import Passage
from shunter.search.ranking import best_first, fused
from shunter.search.terms import Terms
from shunter_schemas import KnowledgeView, ListKnowledge, Page

from ..tools.base import Caller, ToolError
from .embedding import Embedding
from .meaning import Meaning
from .source import Source

MOST_FOUND = 10
_RERANKED = 20
_GOOD_SHARE = 0.5
"""Words have found something good if one of their best passages has this share of the query's."""
_LOOK_SECONDS = 300
_SEARCH_PATIENCE, _LIST_PATIENCE = 30, 3
_MOST_PROBLEMS, _MOST_PROJECTS = 20, 8


class Hit(NamedTuple):
    source: Source
    passage: Passage


@dataclass(frozen=True)
class Found:
    hits: list[Hit]
    gaps: list[str]
    """A sentence for each source or file that could not be searched in full."""


class Library:
    def __init__(
        self, config: Config, meaning: Meaning | None = None, embedding: Embedding | None = None
    ) -> None:
        self.meaning = meaning
        self._config = config
        self._embedding = embedding
        self._folder = repositories_dir(config) / ".knowledge"
        tables = {name: table.as_project() for name, table in config.knowledge.items()}
        own = config.model_copy(update={"projects": tables, "repositories_dir": self._folder})
        self.sources = {
            name: Source(name, table, Mirror(own, name), self._folder / name / "texts")
            for name, table in tables.items()
        }
        self._projects: dict[tuple[str, str], Source] = {}

    def serving(self, client: str, project: str | None) -> dict[str, Source]:
        tables = self._config.knowledge
        return {name: self.sources[name] for name in tables if tables[name].serves(client, project)}

    def of_project(self, config: Config, project: str, client: str) -> Source:
        """A further project that a task has named. It is searched by words alone."""
        source, table = self._projects.pop((client, project), None), config.projects[project]
        if source is None or source.table != table:
            source = Source(project, table, Mirror(config, project, client), None)
        self._projects[client, project] = source
        if len(self._projects) > _MOST_PROJECTS:
            del self._projects[next(iter(self._projects))]
        return source

    async def keep_current(self) -> None:
        await asyncio.to_thread(_remove_all_but, self._folder, set(self.sources))
        while self.sources and not stopping():
            for source in self.sources.values():
                await asyncio.shield(source.refresh())
            await asyncio.sleep(_LOOK_SECONDS)

    async def close(self) -> None:
        for source in (*self.sources.values(), *self._projects.values()):
            await source.close()

    async def search(self, caller: Caller, sources: Mapping[str, Source], query: str) -> Found:
        """A passage is given only if its file is still as it was indexed, and may be seen."""
        every = list(sources.values())
        await asyncio.gather(*(source.settle(_SEARCH_PATIENCE) for source in every))
        hits = await self._ranked(caller, every, query)
        if outdated := await _outdated(hits):
            changed = {hit.source for hit in outdated}
            await asyncio.wait([each.refresh() for each in changed], timeout=_SEARCH_PATIENCE)
            hits = await self._ranked(caller, every, query)
            outdated = await _outdated(hits)
        hits = [hit for hit in hits if hit not in outdated]
        if self.meaning:
            texts = {hit: hit.passage.with_heading for hit in hits}
            hits = best_first(await self.meaning.reranked(caller, texts, query)) or hits
        return Found(hits[:MOST_FOUND], [gap for source in every for gap in _gaps(source)])

    async def _ranked(self, caller: Caller, sources: list[Source], query: str) -> list[Hit]:
        terms = Terms.of(query)
        by_words = {
            Hit(source, passage): score
            for source in sources
            for passage, score in (
                await asyncio.to_thread(source.index.words.search, terms)
            ).items()
        }
        embedded = [source for source in sources if self.sources.get(source.name) is source]
        by_meaning: dict[Hit, float] = {}
        if self.meaning and self._embedding and embedded:
            shares = (terms.share_in(hit.passage.text) for hit in best_first(by_words)[:3])
            in_need = max(shares, default=0) < _GOOD_SHARE
            vector = await self.meaning.vector_of(caller, query, in_need=in_need)
            for source in embedded:
                near = {} if vector is None else await self._embedding.nearest(source, vector)
                by_meaning |= {Hit(source, passage): cosine for passage, cosine in near.items()}
        return best_first(fused(by_words, by_meaning))[:_RERANKED]

    async def list_sources(self, query: ListKnowledge) -> Page[KnowledgeView]:
        tables = self._config.knowledge
        own = [name for name in tables if query.client in tables[name].clients]
        return Page[KnowledgeView](
            items=tuple(await asyncio.gather(*(self._view(n, query.client) for n in own)))
        )

    async def _view(self, name: str, client: str) -> KnowledgeView:
        source, table = self.sources[name], self._config.knowledge[name]
        await asyncio.wait([source.refresh()], timeout=_LIST_PATIENCE)
        files, passages = source.index.counts()
        left, problem = await self._embedding.progress(source) if self._embedding else (None, None)
        of_searches = self.meaning.problems(client) if self.meaning else []
        return KnowledgeView(
            name=name,
            description=table.description,
            files=files,
            passages=passages,
            files_to_read=source.files_left,
            passages_to_embed=left,
            problems=(*filter(None, [source.problem, problem]), *of_searches),
            unread=tuple(source.unread.values())[:_MOST_PROBLEMS],
            unread_files=len(source.unread),
        )


async def _outdated(hits: list[Hit]) -> set[Hit]:
    outdated: set[Hit] = set()
    for source in {hit.source for hit in hits}:
        own = [hit for hit in hits if hit.source is source]
        try:
            paths = await source.outdated(hit.passage for hit in own)
        except (ToolError, GitError):
            paths = {hit.passage.path for hit in own}
        outdated |= {hit for hit in own if hit.passage.path in paths}
    return outdated


def _gaps(source: Source) -> list[str]:
    gaps = [source.problem] if source.problem else []
    if source.files_left:
        gaps.append(f'{source.files_left:,} files of "{source.name}" are not indexed yet.')
    return [*gaps, *(f"In {source.name}, {why}" for why in source.unread.values())]


def _remove_all_but(folder: Path, names: set[str]) -> None:
    for kept in folder.glob("*"):
        if kept.name not in names:
            shutil.rmtree(kept, ignore_errors=True)
