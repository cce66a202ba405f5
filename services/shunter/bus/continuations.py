"""Stores a prompt's messages once for each scope.

An agent sends its whole history with every call, and a call's start repeats its request. So a
stored event names the earlier one that its chat continues, and holds only the rest.
"""

from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple, TypeAlias

from cachetools import LRUCache

from shunter_schemas import Chat, Continuation, Envelope, LlmRequested, LlmStarted

Scope: TypeAlias = tuple[str, str]
WithChat: TypeAlias = LlmRequested | LlmStarted

_TYPES = (LlmRequested.type, LlmStarted.type)
_MARK = b'"continues":{"seq":'

_REQUESTS_OF_A_SCOPE = 4
"""Goals that run side by side take turns, so the latest request may not be the one to continue."""
_SCOPES = 128
_MOST_CHARACTERS = 8_000_000


class _Request(NamedTuple):
    seq: int
    chat: Chat


def may_continue(body: bytes, type: str) -> bool:
    """Whether an event's JSON may lack the beginning of its chat. It is not parsed to tell."""
    return type in _TYPES and _MARK in body


class Continuations:
    def __init__(self, event_at: Callable[[Scope, int], Awaitable[Envelope]]) -> None:
        """`event_at` gives an event as it is stored."""
        self._event_at = event_at
        self._recent = LRUCache[Scope, deque[_Request]](_SCOPES)
        """The requests that this process has written or read lately."""
        self._stored = LRUCache[tuple[Scope, int], Chat](_MOST_CHARACTERS, _characters_in)
        """Whole chats as the log has them. A chat that was written may differ, by its secrets."""

    def shortened(self, envelope: Envelope) -> Envelope:
        """The event as it is to be stored."""
        event = envelope.data
        if not isinstance(event, WithChat):
            return envelope
        recent = self._recent.get((envelope.client, envelope.subject), ())
        best = _best_continuation(event.chat, recent)
        if best is None:
            return envelope
        rest: dict[str, object] = {"messages": event.chat.messages[best.messages :]}
        if best.tools:
            rest["tools"] = ()
        changes = {"chat": event.chat.model_copy(update=rest), "continues": best}
        return envelope.model_copy(update={"data": event.model_copy(update=changes)})

    def note(self, envelope: Envelope, seq: int) -> None:
        """A whole event that later ones may continue."""
        if not isinstance(envelope.data, LlmRequested):
            return
        scope = envelope.client, envelope.subject
        recent = self._recent.setdefault(scope, deque(maxlen=_REQUESTS_OF_A_SCOPE))
        if all(each.seq != seq for each in recent):
            recent.append(_Request(seq, envelope.data.chat))

    async def whole(self, envelope: Envelope, seq: int) -> Envelope:
        """An event that was read at this sequence, with its whole chat."""
        event, scope = envelope.data, (envelope.client, envelope.subject)
        if not isinstance(event, WithChat):
            return envelope
        if event.continues:
            chat = _joined(await self._chat_at(scope, event.continues.seq), event)
            event = event.model_copy(update={"chat": chat, "continues": None})
            envelope = envelope.model_copy(update={"data": event})
        if isinstance(event, LlmRequested):
            self._remember(scope, seq, event.chat)
            self.note(envelope, seq)
        return envelope

    async def whole_body(self, body: bytes, type: str, seq: int) -> bytes:
        """An event's JSON, with its whole chat."""
        if not may_continue(body, type):
            return body
        whole = await self.whole(Envelope.model_validate_json(body), seq)
        return whole.model_dump_json().encode()

    async def _chat_at(self, scope: Scope, seq: int) -> Chat:
        """Goes back to a chat that is known or whole, and then forwards again."""
        chain: list[tuple[int, WithChat]] = []
        while (chat := self._stored.get((scope, seq))) is None:
            event = (await self._event_at(scope, seq)).data
            assert isinstance(event, WithChat)
            if event.continues is None:
                chat = event.chat
                self._remember(scope, seq, chat)
                break
            chain.append((seq, event))
            seq = event.continues.seq
        for own_seq, event in reversed(chain):
            chat = _joined(chat, event)
            self._remember(scope, own_seq, chat)
        return chat

    def _remember(self, scope: Scope, seq: int, chat: Chat) -> None:
        if _characters_in(chat) <= _MOST_CHARACTERS:
            self._stored[scope, seq] = chat


def _best_continuation(chat: Chat, recent: Sequence[_Request]) -> Continuation | None:
    """Names the request that shares the most messages, and among those one with the same tools."""
    shared = {earlier.seq: _shared_messages(chat, earlier.chat) for earlier in recent}
    most = max(shared.values(), default=0)
    closest = [earlier for earlier in reversed(recent) if shared[earlier.seq] == most]
    for earlier in closest:
        if chat.tools and chat.tools == earlier.chat.tools:
            return Continuation(seq=earlier.seq, messages=most, tools=True)
    return Continuation(seq=closest[0].seq, messages=most, tools=False) if most else None


def _shared_messages(chat: Chat, earlier: Chat) -> int:
    shared = 0
    for own, other in zip(chat.messages, earlier.messages, strict=False):
        # The fields are compared, as pydantic's own comparison takes ten times as long.
        if own is not other and vars(own) != vars(other):
            break
        shared += 1
    return shared


def _joined(earlier: Chat, event: WithChat) -> Chat:
    assert event.continues
    messages = (*earlier.messages[: event.continues.messages], *event.chat.messages)
    tools = earlier.tools if event.continues.tools else event.chat.tools
    return event.chat.model_copy(update={"messages": messages, "tools": tools})


def _characters_in(chat: Chat) -> int:
    """The size of a chat's texts, plus a guess at what else each message and tool holds."""
    return sum(len(each.content) + 500 for each in chat.messages) + 500 * (len(chat.tools) + 1)
