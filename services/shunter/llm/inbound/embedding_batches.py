"""Sends the small embedding calls that wait for one model as one request.

The first call leads a batch, and alone waits for a slot. Those that come meanwhile join it. If the
batch gives no usable reply, each call is made by itself, so none fails for another's text.
"""

import asyncio
from collections.abc import Hashable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic_core import from_json, to_json

from shunter.prompting.prompts import Prompts
from shunter.protocols.api import chunk
from shunter_schemas import Json, LlmRequested

from ..calls.attempt import Exchange
from ..faults import Fault
from ..replies.assembly import Assembly
from ..replies.checking import Reply
from .exchanges import exchange_for
from .responder import Call, Responder

_VECTORS = {"embeddings": "data", "api/embed": "embeddings"}
"""The routes that take several texts, each with the field of its reply that has the vectors."""
_MOST_TEXTS, _MOST_CHARACTERS = 64, 64_000
_SMALL_SHARE = 4
"""A call is small if it takes at most a quarter of those limits."""


@dataclass
class Member:
    texts: list[str]
    reply: asyncio.Future[Json | None] = field(default_factory=asyncio.Future)
    """The member's part of the batch's reply, or None if its call is to be made by itself."""


@dataclass
class Batch:
    members: list[Member]
    """The first leads it."""
    is_open: bool = True

    def has_room_for(self, texts: list[str]) -> bool:
        together = [*texts, *(text for member in self.members for text in member.texts)]
        return self.is_open and _fits(together, share=1)

    def dissolve(self) -> None:
        self.is_open = False
        for member in self.members:
            if not member.reply.done():
                member.reply.set_result(None)


class EmbeddingBatches:
    def __init__(self) -> None:
        self._latest: dict[Hashable, Batch] = {}

    def join(
        self, party: str, request: LlmRequested, body: Json, held: AsyncExitStack
    ) -> Batch | Member | None:
        """The batch that the call is to lead, its place in another's, or None for neither."""
        assert request.outside
        if request.outside.api not in _VECTORS or (texts := _small_input(body)) is None:
            return None
        others = to_json({name: value for name, value in body.items() if name != "input"})
        key = (
            party,
            request.priority,
            request.outside.api,
            others,
            to_json(request.outside.load_options),
        )
        member, batch = Member(texts), self._latest.get(key)
        if batch and batch.has_room_for(texts):
            batch.members.append(member)
            return member
        self._latest[key] = batch = Batch([member])
        held.callback(self._end, key, batch)
        return batch

    def _end(self, key: Hashable, batch: Batch) -> None:
        batch.dissolve()
        if self._latest.get(key) is batch:
            del self._latest[key]


class PartOfBatch(Exchange):
    """A call whose reply has come with its batch's."""

    def __init__(self, call: Call, reply: Json) -> None:
        super().__init__(call.model, call.slot, call.request.chat, Assembly(), call.patience)
        self._call = call
        self._reply = reply

    async def run(self) -> Reply:
        await _give(self._call, self._reply, self.assembly)
        return Reply()


class LeaderOfBatch(Exchange):
    def __init__(self, call: Call, batch: Batch, alone: Exchange, prompts: Prompts) -> None:
        super().__init__(call.model, call.slot, alone.chat, alone.assembly, call.patience)
        self.ignored = alone.ignored
        self._call = call
        self._batch = batch
        self._alone = alone
        self._prompts = prompts

    async def run(self) -> Reply:
        self._batch.is_open = False
        members = [member for member in self._batch.members if not member.reply.done()]
        replies = await self._ask_for(members) if len(members) > 1 else None
        if replies is None:
            self._batch.dissolve()
            return await self._alone.run()
        for member, reply in zip(members, replies, strict=True):
            if not member.reply.done():
                member.reply.set_result(reply)
        await _give(self._call, replies[0], self.assembly)
        return Reply()

    async def _ask_for(self, members: list[Member]) -> list[Json] | None:
        call, collector = self._call, _Collector()
        texts = [text for member in members for text in member.texts]
        merged = replace(call, body=call.body | {"input": texts}, responder=collector)
        with suppress(Fault, ValueError, KeyError, TypeError):
            await (await exchange_for(merged, self._prompts)).run()
            return _split(from_json(collector.data), _VECTORS[call.api.path], members)
        return None


class _Collector(Responder):
    """Takes the batch's reply, which is for no one caller."""

    def __init__(self) -> None:
        self.holding = True
        self.data = b""

    def start(self, status: int, media_type: str, ignored: list[str]) -> None:
        pass

    async def write(self, data: bytes) -> None:
        self.data += data

    async def end(self, data: bytes = b"") -> None:
        self.data += data

    async def refuse(self, *_: Any, **__: Any) -> None:
        pass


def _small_input(body: Json) -> list[str] | None:
    """Tokens in place of text, and an empty text, mean different things to different servers."""
    given = body.get("input")
    texts = [given] if isinstance(given, str) else given
    if not (isinstance(texts, list) and texts and all(isinstance(t, str) and t for t in texts)):
        return None
    return texts if _fits(texts, share=_SMALL_SHARE) else None


def _fits(texts: list[str], share: int) -> bool:
    return len(texts) * share <= _MOST_TEXTS and sum(map(len, texts)) * share <= _MOST_CHARACTERS


def _split(reply: Json, field: str, members: list[Member]) -> list[Json]:
    """The server counts the tokens of all texts together, so they are shared out by length."""
    vectors, lengths = reply[field], [sum(map(len, member.texts)) for member in members]
    if len(vectors) != sum(len(member.texts) for member in members):
        raise ValueError("the server has not sent one vector for each text")
    if field == "data":
        vectors = sorted(vectors, key=lambda item: item["index"])
    parts, start = [], 0
    for member, length in zip(members, lengths, strict=True):
        own = vectors[start : start + len(member.texts)]
        start += len(member.texts)
        if field == "data":
            own = [item | {"index": index} for index, item in enumerate(own)]
        parts.append(_with_share_of_tokens(reply, length / sum(lengths)) | {field: own})
    return parts


def _with_share_of_tokens(counts: Json, share: float) -> Json:
    shared = dict(counts)
    for name in ("prompt_eval_count", "prompt_tokens", "total_tokens"):
        if isinstance(counts.get(name), int):
            shared[name] = max(round(counts[name] * share), 1)
    if isinstance(counts.get("usage"), dict):
        shared["usage"] = _with_share_of_tokens(counts["usage"], share)
    return shared


async def _give(call: Call, reply: Json, assembly: Assembly) -> None:
    tokens = reply.get("prompt_eval_count") or (reply.get("usage") or {}).get("prompt_tokens")
    usage = {"prompt_tokens": tokens, "completion_tokens": 0} if tokens else None
    assembly.add(chunk("stop") | {"usage": usage, "model": reply.get("model")})
    call.responder.start(200, "application/json", [])
    await call.responder.end(to_json(reply))
