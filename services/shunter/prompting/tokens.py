"""The size of a prompt, without the model's tokenizer."""

import re
from collections.abc import Iterator

from shunter_schemas import Chat

TOO_LONG = "too_long"
"""The code of a failure that a shorter prompt would fix."""

# Up to six letters of ASCII, any other letter or digit, one or two other signs, or a line's end.
_PIECE = re.compile(r"[A-Za-z]{1,6}|\w|[^\w\s]{1,2}|\n")
_FOR_A_MESSAGE = 4
# Providers add instructions of their own to a request that has tools. Anthropic's are the longest.
_FOR_TOOLS = 800
_LIKELY_FOR_AN_IMAGE, _MOST_FOR_AN_IMAGE = 1000, 8000


def likely_tokens(chat: Chat) -> int:
    text = _bytes(chat) // 4 + _FOR_A_MESSAGE * len(chat.messages)
    return text + _LIKELY_FOR_AN_IMAGE * _images(chat)


def cautious_tokens(chat: Chat, above: int = 0) -> int:
    """Rather too many, also for numbers and JSON. A count up to `above` may be far too high."""
    size = _bytes(chat)
    if size + _FOR_A_MESSAGE * len(chat.messages) > above:
        size = max(size // 4, sum(len(_PIECE.findall(text)) for text in _texts(chat)))
    return size + _FOR_A_MESSAGE * len(chat.messages)


def most_tokens(chat: Chat) -> int:
    """No tokenizer makes more than one token of a byte."""
    extra = _FOR_TOOLS if chat.tools or chat.reply_schema else 0
    extra += _MOST_FOR_AN_IMAGE * _images(chat)
    return _bytes(chat) + 2 * _FOR_A_MESSAGE * (len(chat.messages) + 1) + extra


def _images(chat: Chat) -> int:
    return sum(len(message.images) for message in chat.messages)


def _bytes(chat: Chat) -> int:
    return sum(len(text) if text.isascii() else len(text.encode()) for text in _texts(chat))


def _texts(chat: Chat) -> Iterator[str]:
    yield from (message.content for message in chat.messages)
    yield from (thought.text for message in chat.messages for thought in message.reasoning)
    calls = (call for message in chat.messages for call in message.tool_calls)
    parts = filter(None, (*calls, *chat.tools, chat.reply_schema, chat.completion))
    yield from (part.model_dump_json() for part in parts)
