"""Calls the embedder and the reranker. No event has the text of such a call."""

import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from cachetools import TTLCache
from numpy.typing import NDArray
from pydantic_core import from_json

from shunter.base.errors import suggest
from shunter.bus import subjects
from shunter.bus.callers import Ending
from shunter.bus.queries import ask
from shunter.calling.link import CallLink
from shunter.calling.names import model_named
from shunter.calling.pending_call import BROKE_OFF, PendingCall
from shunter.protocols import APIS
from shunter.stores.settings_store import SettingsStore
from shunter_schemas import (
    Chat,
    Failure,
    Json,
    ListGpus,
    ListModels,
    LlmRequested,
    ModelView,
    OutsideCall,
    Principal,
    Priority,
    Route,
)

Vector: TypeAlias = NDArray[np.float32]
"""Its length is 1."""

AGENT = "search"
"""Whom the calls are booked to."""
_SHORTEST_CUT = 100
_LISTING_SECONDS = 60


class ModelUnusable(Exception):
    """The search goes on without this model. The message says why."""


class _CallFailed(ModelUnusable):
    """The server has answered with an error, as it does for a text that is too long."""


@dataclass(frozen=True)
class Asker:
    """Whose call it is."""

    client: str
    project: str | None = None
    priority: Priority = "background"
    principal: Principal | None = None
    may_pay: bool = True


class SearchModels:
    """Every method raises ModelUnusable, or Unavailable if no llm worker answers."""

    def __init__(self, link: CallLink) -> None:
        self._link = link
        self._settings = SettingsStore(link.log.js, link.config)
        self._known = TTLCache[tuple[str, str], ModelView](1024, _LISTING_SECONDS, time.monotonic)

    async def check(self, name: str, asker: Asker) -> None:
        """Nobody can be asked before such a call, so a cloud model needs consent beforehand."""
        model = await self._model(name, asker.client)
        if not model.local:
            settings = await self._settings.of(asker.client, asker.project)
            if settings.cloud != "allow":
                fix = 'Use a local model, or change the setting "cloud" to "allow".'
                raise ModelUnusable(f'Model "{name}" is in the cloud. {fix}')
        if not (model.free or asker.may_pay):
            raise ModelUnusable(f'Model "{name}" costs money, and the task has a limit of its own.')

    async def needs_a_swap(self, name: str, client: str) -> bool:
        model = await self._model(name, client)
        for gpu in (await ask(self._link.log.nc, ListGpus(client=client, brief=True))).items:
            for each in gpu.models:
                if model.model in each.models and each.state not in ("loaded", "loading"):
                    needed = gpu.used_gb + (gpu.other_gb or 0) + each.vram_gb
                    return gpu.vram_gb is not None and needed > gpu.vram_gb
        return False

    async def embed(self, name: str, asker: Asker, texts: Sequence[str]) -> list[Vector]:
        """A text that is too long for the model is cut short."""
        try:
            reply = await self._call("embeddings", name, asker, {"input": list(texts)})
        except _CallFailed:
            if len(texts) > 1:
                return [(await self.embed(name, asker, [text]))[0] for text in texts]
            if len(texts[0]) < _SHORTEST_CUT:
                raise
            return await self.embed(name, asker, [texts[0][: len(texts[0]) * 2 // 3]])
        rows = np.array(_in_order(reply, "data", "embedding", len(texts)), np.float32)
        lengths = np.linalg.norm(rows, axis=-1, keepdims=True)
        if rows.ndim != 2 or not (np.isfinite(lengths).all() and lengths.all()):
            raise ModelUnusable(f'Model "{name}" gives no usable vectors. Is it an embedder?')
        return list(rows / lengths)

    async def rerank(self, name: str, asker: Asker, query: str, texts: list[str]) -> list[float]:
        try:
            reply = await self._call("rerank", name, asker, {"query": query, "documents": texts})
        except _CallFailed:
            if (longest := max(map(len, texts))) < _SHORTEST_CUT:
                raise
            return await self.rerank(name, asker, query, [text[: longest // 2] for text in texts])
        return [float(each) for each in _in_order(reply, "results", "relevance_score", len(texts))]

    async def _model(self, name: str, client: str) -> ModelView:
        if known := self._known.get((name, client)):
            return known
        models = (await ask(self._link.log.nc, ListModels(client=client))).items
        if model := model_named(name, models):
            self._known[name, client] = model
            return model
        fix = suggest(name, (model.name for model in models))
        raise ModelUnusable(f'There is no model "{name}". {fix}')

    async def _call(self, route: str, name: str, asker: Asker, body: Json) -> bytes:
        await self.check(name, asker)
        api, id, link = APIS[route], uuid.uuid4().hex, self._link
        own_lane, call_lane = subjects.CALL_LANES
        outside = OutsideCall(
            id=id, api=api.path, gateway=link.callers.subject, caller=asker.principal, textless=True
        )
        request = LlmRequested(
            call=call_lane,
            reply_to=Route(lane=own_lane, queue=subjects.NOBODY),
            action=api.action,
            chat=Chat(messages=()),
            priority=asker.priority,
            model=(await self._model(name, asker.client)).name,
            project=asker.project,
            agent=AGENT,
            outside=outside,
        )
        lane = subjects.LaneId(asker.client, subjects.CALL_PREFIX + id, own_lane)
        call, pieces = PendingCall(link, lane, request, api, body | {"model": name}), []
        async with call.sent():
            news = None
            while not isinstance(news, Ending | Failure):
                news = await call.next_news(link.config.takeover_seconds / 4)
                if isinstance(news, bytes):
                    pieces.append(news)
        failure = news if isinstance(news, Failure) else news.failure
        if isinstance(news, Ending) and not failure and news.attempt != call.attempt:
            failure = BROKE_OFF
        if failure:
            has_answered = call.head is not None and failure.kind != "refused"
            error = _CallFailed if has_answered else ModelUnusable
            raise error(f'Model "{name}" has failed: {failure.message}')
        return b"".join([*pieces, *call.held])


def _in_order(reply: bytes, items: str, field: str, count: int) -> list[Any]:
    try:
        found = {item["index"]: item[field] for item in from_json(reply)[items]}
        return [found[index] for index in range(count)]
    except (ValueError, KeyError, TypeError):
        raise ModelUnusable(f"The model's reply lacks an {field} for each text.") from None
